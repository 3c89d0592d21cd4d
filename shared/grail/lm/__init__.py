"""One interface to language models, and its backends."""
