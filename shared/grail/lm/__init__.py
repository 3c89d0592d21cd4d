"""One interface to language models, and its back ends."""
