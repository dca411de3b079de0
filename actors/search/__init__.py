"""Searching, and the background work that keeps it quick."""
