"""The search index and the ranking, for both databases."""
