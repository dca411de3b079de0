"""The measuring tools: `recentd loadtest` plays a scenario, and `recentd compare` measures beside peers."""
