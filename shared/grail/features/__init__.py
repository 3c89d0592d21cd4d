"""People, items and histories as numbers, for the stages that do not read text."""
