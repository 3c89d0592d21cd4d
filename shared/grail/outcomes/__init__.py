"""From a person and a finished session to an outcome."""
