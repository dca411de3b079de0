"""Every code block of the guide, in order, in an empty home folder, with the strict provider in place of OpenAI.

`opencode` and `docker` are stand-ins. No image is built: the container's command and health check run on the host.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

import openai
import pytest

from recentd.scripts.testing.strict_provider import Reply, StrictProvider, ToolCall

GUIDE = (Path(__file__).parents[2] / "docs/guide.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^#+ (.+)\n((?:(?!#+ ).*\n)*)", GUIDE, re.MULTILINE))
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PYTHON = shlex.quote(sys.executable)
PROGRAMS = {
    "python": f'exec {PYTHON} "$@"',
    "recentd": f'exec {PYTHON} -m recentd.scripts.cli "$@"',
    "opencode": """exec python -c 'import json, os, urllib.request as http
body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Fix the build."}]}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
http.urlopen(http.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))'""",
    # It prints the variables that `-e` would pass.
    "docker": """while [ $# -gt 1 ]; do
        [ "$1" = -e ] && case $2 in *=*) echo "$2" ;; *) echo "$2=$(printenv "$2")" ;; esac; shift
    done""",
}


class Reader:
    """Follows the guide. Only the provider's URL and the gateway's port differ from what it says."""

    def __init__(self, provider):
        self.provider = provider
        self.names = {}
        self.unread = [title for title, text in SECTIONS.items() if BLOCK.search(text)]
        self.daemon = self.dockerfile = self.gateway = None

    def follow(self, title):
        """Returns what the section's commands printed."""
        assert self.unread.pop(0) == title
        printed = ""
        for language, block in BLOCK.findall(SECTIONS[title]):
            if language == "python":
                exec(compile(self.local(block), title, "exec"), self.names)
            elif language == "dockerfile":
                self.dockerfile = dict(line.split(" ", 1) for line in block.splitlines())
            elif block.startswith("recentd serve"):
                self.serve(shlex.split(self.local(block).replace("8484", "0")))
            else:
                printed += self.run(["sh", "-ec", block])
        return printed

    def local(self, text):
        text = text.replace("https://api.openai.com/v1", self.provider.url)
        assert "https://" not in text
        return text.replace("http://127.0.0.1:8484", self.gateway) if self.gateway else text

    def run(self, command):
        done = subprocess.run(
            list(map(self.local, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=60
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    def serve(self, command, **variables):
        self.stop()
        self.daemon = subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True)
        ready = self.daemon.stderr.readline()
        assert "event=ready" in ready
        self.gateway = (url := re.search(r"http://[\d.:]+", ready)) and url[0]

    def stop(self):
        if self.daemon:
            self.daemon.terminate()
            self.daemon.communicate(timeout=60)
        self.daemon = None

    def close(self):
        for name in {"llm", "fitted", "client"} & self.names.keys():
            self.names[name].close()
        self.stop()

    def stored(self, name):
        return [entry.message.get("content") for entry in self.names["client"].conversation(name).entries()]

    @property
    def last_request(self):
        return json.dumps(self.provider.requests[-1].messages)


@pytest.fixture
def reader():
    with ExitStack() as stack:
        provider = stack.enter_context(StrictProvider(keys=["made-up"]))
        home = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # a socket's path must be short
        for name, script in PROGRAMS.items():
            Path(home, name).write_text(f"#!/bin/sh\n{script}\n")
            Path(home, name).chmod(0o700)
        variables = {"HOME": home, "PATH": f"{home}:{os.defpath}"}
        variables |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "made-up", "MODEL": "m"}
        stack.enter_context(mock.patch.dict(os.environ, variables, clear=True))
        stack.enter_context(chdir(home))
        stack.callback((reader := Reader(provider)).close)
        yield reader


def test_the_guide_does_what_it_says(reader, capsys):
    provider = reader.provider
    reader.follow("Guide")

    provider.script(Reply(text="It is Friday."), Reply(text="Friday it is."), Reply(text="Sunday it is."))
    reader.follow("A chat")
    assert capsys.readouterr().out == "It is Friday.Friday it is.Sunday it is."
    assert reader.stored("support-42-before-edit")[1:] == ["Move my flight to Friday.", "Friday it is."]
    assert reader.stored("support-42")[1:] == ["Move my flight to Sunday.", "Sunday it is."]

    provider.script(Reply(calls=(ToolCall("list_flights"), ToolCall("search_history", {"query": "seat"}))))
    reader.follow("An agent")
    flights, matches = provider.requests[-1].messages[-2:]
    assert "TP1351" in flights["content"]
    assert "Never book a middle seat." in matches["content"]

    assert "no request came through" not in reader.follow("A coding tool")
    assert "Fix the build." in reader.last_request

    reader.follow("Any program, by its base URL")
    [name] = reader.names["client"].list("gw/")
    assert reader.stored(name) == ["Which gate is it?"]

    reader.follow("A returning user")
    assert "Biscuit" in reader.last_request

    reader.follow("Erasing a person")
    assert "Biscuit. My passport is [redacted]." in Path("ann.jsonl").read_text()
    assert reader.names["client"].list(owner="ann") == []

    assert "Now add a bag." in reader.follow("Correcting a summary")
    assert "The user flies on Sunday, not Friday." in json.dumps(reader.names["chat"].context().messages)

    passed = reader.follow("Containers")
    reader.follow("Upgrading")
    assert Path("before-upgrade.db").read_bytes().startswith(b"SQLite format 3")

    variables = dict(pair.split("=", 1) for pair in (reader.dockerfile["ENV"] + " " + passed).split())
    on_the_host = {"RECENTD_DATA": "data", "RECENTD_HTTP_HOST": "127.0.0.1", "RECENTD_HTTP_PORT": "0"}
    assert on_the_host.keys() < variables.keys()
    reader.serve(json.loads(reader.dockerfile["CMD"]), **variables | on_the_host)
    reader.run(json.loads(reader.dockerfile["HEALTHCHECK"].removeprefix("CMD")))
    with openai.OpenAI(base_url=f"{reader.gateway}/{variables['RECENTD_HTTP_TOKEN']}/v1") as llm:
        llm.chat.completions.create(model="m", messages=[{"role": "user", "content": "From outside."}])
    assert "From outside." in reader.last_request

    assert (reader.unread, provider.refusals) == ([], [])
