"""The store in SQL, for both databases."""
