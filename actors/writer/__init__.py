"""The writer actor, which makes every write to the store and to recent.json."""
