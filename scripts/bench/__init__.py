"""The measuring tools: `recentd loadtest`, `recentd compare` and `recentd quality`."""
