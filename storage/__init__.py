"""Blocking code that keeps conversations: the store, its search index and the recent.json files."""
