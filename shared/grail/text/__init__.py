"""Prompts and text embeddings."""
