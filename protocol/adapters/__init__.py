"""Adapters for agent frameworks. Each module needs its extra: `recentd[langchain]` or `recentd[agents]`."""
