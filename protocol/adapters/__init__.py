"""Adapters for agent frameworks. Each module needs its extra: `langchain`, `agents` or `pydantic-ai`."""
