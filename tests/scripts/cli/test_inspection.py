import json
import os
import pty
import signal
import subprocess

import pytest

from recentd.protocol import Client
from tests.scripts.cli.conftest import COMMAND, dialogue

HOSTILE = "zebra \x1b]0;owned\x07\x1b[2J\x9b31m\u202e [bold red]:smile:[/bold] [/nope]"


def test_status_gives_the_daemons_own_figures(recentd, daemon):
    assert recentd("status", "--json").json["pid"] == daemon.pid
    assert f"pid {daemon.pid}" in recentd("status").out


def test_without_a_daemon_a_command_says_so_in_one_line(recentd, tmp_path):
    said = recentd("status", "--socket", "/nonexistent/r.sock", on=None, status=1).err
    assert said.startswith("recentd: cannot reach recentd at /nonexistent/r.sock")
    assert said.count("\n") == 1


def test_call_takes_and_gives_json(recentd, name):
    result = recentd("call", "turn", json.dumps({"conversation": name, "messages": dialogue(1)})).json
    assert (result["seq"], result["messages"]) == (1, dialogue(1))
    error = json.loads(recentd("call", "pin", json.dumps({"conversation": name, "seq": 9}), status=1).err)["error"]
    assert error["code"] == "not_found"
    assert "not valid JSON" in recentd("call", "turn", "{", status=2).err


def test_show_explains_what_is_pending_and_why(recentd, chat):
    chat.configure(budget=600, auto=False)
    chat.append(dialogue(100))
    chat.compact(summary="Parcels went out.", covered=10)
    status = chat.status()
    shown = recentd("show", chat.name).out
    for expected in (f"11-{status.start - 1} left the window", "`auto` is off", "covers 1-10", "Parcels went out."):
        assert expected in shown
    assert ["verbatim", str(status.parts["verbatim"])] in [line.split()[:2] for line in shown.splitlines()]


@pytest.mark.parametrize(("seqs", "expected"), [("2", [2]), ("2-3", [2, 3]), ("4-", [4, 5]), ("5-99", [5])])
def test_show_prints_messages_by_seq(recentd, chat, seqs, expected):
    chat.append(dialogue(5))
    assert [entry["seq"] for entry in recentd("show", chat.name, seqs, "--json").json_lines] == expected
    assert dialogue(5)[expected[-1] - 1]["content"] in recentd("show", chat.name, seqs).out


def test_a_wrong_name_or_seq_is_an_error_and_creates_nothing(recentd, client, chat):
    for command in (["show"], ["jobs"], ["export"], ["search"]):
        words = ["word"] * (command == ["search"])
        assert "no conversation named" in recentd(*command, chat.name, *words, status=1).err
    assert client.list(chat.name) == []
    chat.append(dialogue(1))
    assert "no message 2" in recentd("show", chat.name, "2", status=1).err
    assert "no message number" in recentd("show", chat.name, "3-1", status=2).err


def test_list_search_and_jobs_find_what_was_stored(recentd, chat):
    chat.append(dialogue(40), {"role": "user", "content": "Where is the zebra?"})
    chat.compact()
    assert recentd("list", "--prefix", chat.name).out.split()[2:] == ["41", chat.name]
    assert [hit["seq"] for hit in recentd("search", chat.name, "a", "zebra", "--json").json_lines] == [41]
    assert "merged" in recentd("jobs", chat.name).out
    assert chat.name in [job["conversation"] for job in recentd("jobs", "--json", "--limit", 1_000).json_lines]


def test_names_and_messages_cannot_drive_the_terminal(recentd, client, name):
    chat = client.conversation(name + HOSTILE)
    chat.configure(instructions=HOSTILE)
    chat.append({"role": "user", "name": HOSTILE, "content": HOSTILE}, dialogue(40)[1:])
    chat.compact()
    chat.compact(summary=HOSTILE, covered=40)
    commands = [["list"], ["show", chat.name], ["show", chat.name, "1"], ["search", chat.name, "zebra"]]
    commands += [["jobs", "--limit", "1000"]]
    for command in [*commands, *([*command, "--json"] for command in commands), ["top"]]:
        out = recentd(*command).out
        assert "[bold red]:smile:[/bold] [/nope]" in out, command
        assert not set(out) & set("\x1b\x07\x9b\u202e"), command


def test_watch_prints_events_until_ctrl_c(daemon, chat):
    command = [*COMMAND, "watch", chat.name, "--json", "--socket", daemon.socket]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watcher:
        try:
            assert "Watching" in watcher.stderr.readline()
            chat.append(dialogue(40))
            chat.compact()
            assert json.loads(watcher.stdout.readline())["kind"] == "job_started"
        finally:
            watcher.terminate()
        assert "Traceback" not in watcher.stderr.read()
    assert watcher.returncode == 128 + signal.SIGINT


def test_top_draws_in_a_terminal_and_gives_it_back(daemon, name):
    with Client(daemon.socket) as client:
        client.conversation(name).append(dialogue(1))
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "50", "LINES": "200"}
    with subprocess.Popen([*COMMAND, "top", "--socket", daemon.socket], stdout=theirs, env=environment) as top:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal:

            def read_until(expected, seen=b""):
                while expected not in seen:
                    seen += terminal.read(4096)

            try:
                read_until(name[:12].encode())
            finally:
                top.terminate()
            read_until(b"\x1b[?1049l")  # leaves the alternate screen
            top.wait()
    assert top.returncode == 128 + signal.SIGINT


@pytest.mark.parametrize("command", [["export"], ["show"], ["list", "--prefix"]])
def test_a_closed_pipe_prints_no_traceback(daemon, chat, command):
    chat.append(dialogue(2))
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        arguments = [*COMMAND, *command, chat.name, "--socket", daemon.socket]
        assert subprocess.run(arguments, stdout=closed, stderr=subprocess.PIPE).stderr == b""
