"""Policies: from a state and a slate to the probability of each option."""
