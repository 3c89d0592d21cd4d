"""Drafting `dataset.toml` from a user's files."""
