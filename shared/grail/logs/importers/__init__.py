"""Converting other layouts to a data set, with a count of what was kept and dropped."""
