"""From a state to real items of the log, best first."""
