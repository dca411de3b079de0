import json
import shutil
import subprocess
from pathlib import Path

import pytest

from recentd.protocol import Client

EXAMPLE = Path(__file__).parents[2] / "docs/examples/node_chat.mjs"
NODE = shutil.which("node")


@pytest.mark.skipif(not NODE, reason="needs Node.js")
def test_fetch_on_the_json_api_agrees_with_the_python_client(start_daemon):
    token = "a-made-up-token-for-this-test"
    daemon = start_daemon(http_port=0, http_token=token)
    with Client(daemon.socket) as client:
        chat = client.conversation("from-node")
        chat.append({"role": "system", "content": "Be brief.", "extra": [-1, 2**40, 0.5, None, True]})
        lines = ["Hello", "你好 😀", "long " * 20_000]
        done = subprocess.run(
            [NODE, EXAMPLE, daemon.http_url, chat.name], env={"RECENTD_HTTP_TOKEN": token},
            input="\n".join(lines), capture_output=True, encoding="utf-8", check=True, timeout=60,
        )  # fmt: skip
        assert json.loads(done.stdout) == chat.context().messages
        assert [entry.message["content"] for entry in chat.entries(after=1)] == lines
