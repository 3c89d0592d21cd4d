"""Tuned passes over a language model, which read text that prompts share once."""
