"""The examples, and the Python blocks of the documents, run against a real daemon and the fake model."""

import io
import json
import re
import runpy
import sys
from pathlib import Path

import agents
import openai
import pytest
from agents.testing import ScriptedModel, assistant_message

from recentd.scripts.fake_llm import Reply, ToolCall
from tests.protocol.adapters.models import ScriptedChatModel

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "docs" / "examples"

agents.set_tracing_disabled(True)


@pytest.fixture(autouse=True)
def environment(offline, monkeypatch, daemon, llm):
    monkeypatch.setenv("RECENTD_SOCKET", str(daemon.socket))
    for provider, url in [("OPENAI", llm.url), ("ANTHROPIC", llm.origin)]:
        monkeypatch.setenv(f"{provider}_BASE_URL", url)
        monkeypatch.setenv(f"{provider}_API_KEY", "none")
    llm.default = Reply(text="Noted.")


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_the_sdk_example_chats_and_searches_its_past(provider, llm, monkeypatch, capsys):
    llm.script(
        Reply(text="Noted."), Reply(calls=(ToolCall("search_history", {"query": "locker"}),)), Reply(text="4711")
    )
    monkeypatch.setattr(sys, "argv", ["example", "fake"])
    monkeypatch.setattr(sys, "stdin", io.StringIO("My locker code is 4711.\nWhat was the code?\n"))
    runpy.run_path(str(EXAMPLES / f"{provider}_chat.py"))
    assert capsys.readouterr().out == "Noted.\n4711\n"
    messages = llm.requests[-1].body["messages"]
    assert "My locker code is 4711." in json.dumps(messages[-1])
    if provider == "anthropic":
        assert [list(message) for message in messages] == [["role", "content"]] * 5
        assert llm.requests[-1].body["system"][0]["text"].startswith("Be brief.")


@pytest.mark.parametrize("document", ["README.md", "docs/reference/client.md", "docs/reference/integrations.md"])
def test_the_python_blocks_run(document):
    """In order and in one namespace, with the names that the text leaves to the reader."""
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / document).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )
    assert blocks
    with openai.OpenAI() as llm:
        names = {"llm": llm, "question": "What is the capital of Peru?"}
        for block in blocks:
            if "create_agent(" in block:
                names["model"] = ScriptedChatModel()
            elif "RecentdSession(" in block:
                names["model"] = ScriptedModel([[assistant_message("Lima.")]])
            elif "RecentdCapability(" in block:
                names["model"] = "test"
            else:
                names["model"] = "fake"
            exec(compile(block, document, "exec"), names)
