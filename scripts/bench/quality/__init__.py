"""`recentd quality`: how much of what matters reaches the context."""
