import os

import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """No key, proxy or tracing setting of the developer's may send anything off this machine."""
    for name in list(os.environ):
        if name.startswith(("LANGSMITH_", "LANGCHAIN_", "OPENAI_", "ANTHROPIC_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
