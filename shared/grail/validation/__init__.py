"""Checking simulated answers against real ones, and correcting them with those."""
