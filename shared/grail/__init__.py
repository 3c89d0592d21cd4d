"""Simulate how people choose, and say how far the simulation can be trusted. Start at `grail.api`."""
