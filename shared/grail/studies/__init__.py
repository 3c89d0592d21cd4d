"""Playing a study: who is asked what, and the distribution of each decision."""
