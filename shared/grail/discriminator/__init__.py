"""Discriminators: how human each option of a slate looks, after a history."""
