"""What would happen under another recommender."""
