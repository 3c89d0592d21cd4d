"""The vocabulary that every other package shares: records, protocols, randomness and storage."""
