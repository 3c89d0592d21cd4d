"""Backstories, their traits, and matching them to participants."""
