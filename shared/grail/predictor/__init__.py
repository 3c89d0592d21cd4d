"""From a person and a trajectory to an outcome, and estimates of what moves the outcome."""
