"""Synthetic worlds whose truth is known."""
