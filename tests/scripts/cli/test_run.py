"""`recentd run`, as a process. Every run has a clean environment whose upstreams are the loopback provider."""

import contextlib
import itertools
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import click
import httpx
import psutil
import pytest

from recentd.actors.runtime.locks import claim_folder
from recentd.protocol import Client
from recentd.scripts.cli.run.daemon import free_folder
from recentd.scripts.cli.run.environment import ANTHROPIC, OPENAI, through_gateway, upstream
from recentd.scripts.testing.strict_provider import Reply, StrictProvider, ToolCall
from tests.scripts.cli.conftest import COMMAND, dialogue

ROOT = Path(__file__).parents[3]
PI = ROOT / "build/agents/node_modules/.bin/pi"
SHOW_ENVIRONMENT = "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.exit(int(input()))"


@pytest.fixture
def provider():
    with StrictProvider() as server:
        yield server


@pytest.fixture
def start(provider, tmp_path):
    environment = {
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "OPENAI_BASE_URL": provider.url,
        "ANTHROPIC_BASE_URL": provider.origin,
        "ANTHROPIC_API_KEY": "made-up",
        "PI_OFFLINE": "1",
        "PI_TELEMETRY": "0",
    }
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    def begin(*arguments, launcher=(), **options):
        command = [*launcher, *COMMAND, "run", *map(str, arguments)]
        process = subprocess.Popen(
            command, env=environment, cwd=tmp_path, text=True, start_new_session=True, **pipes | options
        )
        stack.enter_context(process)
        stack.callback(process.terminate)
        return process

    with contextlib.ExitStack() as stack:
        yield begin


def ask(url, messages, **headers):
    body = {"model": "strict", "messages": messages}
    headers["authorization"] = "Bearer made-up"
    return httpx.post(f"{url}/chat/completions", json=body, headers=headers, trust_env=False, timeout=60)


def daemon_of(environment):
    with Client(environment["RECENTD_RUN"]) as client:
        return psutil.Process(client.status().pid)


@pytest.mark.parametrize(
    ("provider", "environment", "url"),
    [
        (OPENAI, {}, "https://api.openai.com/v1"),
        (ANTHROPIC, {"ANTHROPIC_BASE_URL": "", "OPENAI_BASE_URL": "http://a.test"}, "https://api.anthropic.com"),
        (OPENAI, {"OPENAI_API_BASE": "http://a.test/api/v1"}, "http://a.test/api/v1"),
        (ANTHROPIC, {"ANTHROPIC_BASE_URL": "http://a.test/", "ANTHROPIC_API_BASE": "http://a.test"}, "http://a.test"),
    ],
)
def test_the_upstream_is_where_the_client_would_have_gone(provider, environment, url):
    assert upstream(provider, environment) == url


def test_two_different_upstreams_are_not_guessed_between():
    with pytest.raises(click.UsageError, match="--upstream-openai"):
        upstream(OPENAI, {"OPENAI_BASE_URL": "http://a.test", "OPENAI_API_BASE": "http://b.test"})


@pytest.mark.parametrize(("before", "after"), [("", "127.0.0.1"), ("a.test", "a.test,127.0.0.1"), ("*", "*")])
def test_the_gateway_is_not_reached_through_a_proxy(before, after):
    changed = through_gateway({"NO_PROXY": before}, "http://127.0.0.1:1", "secret")
    assert changed["NO_PROXY"] == changed["no_proxy"] == after


def test_a_project_gets_its_first_free_folder(tmp_path):
    with free_folder(tmp_path, Path("/a")) as first, free_folder(tmp_path, Path("/a")) as second:
        assert first != second
    with free_folder(tmp_path, Path("/a")) as again, free_folder(tmp_path, Path("/b")) as other:
        assert again == first
        assert other not in (first, second)
    with claim_folder(first), free_folder(tmp_path, Path("/a")) as beside_a_daemon:
        assert beside_a_daemon == second


def test_two_runs_at_once_keep_to_themselves_and_end_as_their_programs_do(start, provider, tmp_path):
    (tmp_path / ".local/share").mkdir(parents=True)
    with claim_folder(tmp_path / ".local/share/recentd"):  # as `recentd serve` does
        runs = [start("--budget", 600, "--", sys.executable, "-c", SHOW_ENVIRONMENT) for _ in range(2)]
        first, second = (json.loads(run.stdout.readline()) for run in runs)
    daemons = [daemon_of(first), daemon_of(second)]

    history, bare = dialogue(101), f"{first['RECENTD_RUN_URL']}/v1"
    assert ask(bare, history).status_code == 401
    assert ask(f"{first['RECENTD_RUN_URL']}/{second['RECENTD_RUN_TOKEN']}/v1", history).status_code == 401
    assert ask(first["OPENAI_BASE_URL"], history).status_code == 200
    assert ask(bare, dialogue(103), **{"x-recentd-token": first["RECENTD_RUN_TOKEN"]}).status_code == 200
    assert [request.tokens <= 600 for request in provider.requests] == [True, True]
    assert first["RECENTD_RUN_TOKEN"] not in repr(provider.requests) + repr(daemons[0].cmdline())

    report = runs[0].communicate("7\n", timeout=60)[1]
    assert runs[0].returncode == 7
    assert "in 2 requests" in report
    assert "not the quality of the answers" in report
    runs[1].terminate()
    assert runs[1].wait(60) == -signal.SIGTERM
    assert "no request came through" in runs[1].stderr.read()
    assert not any(daemon.is_running() for daemon in daemons)


def test_ctrl_c_reaches_the_program_once_and_leaves_the_gateway_running(start):
    program = """if True:
        import json, os, signal, sys
        watched = {signal.SIGINT, signal.SIGUSR1}
        signal.pthread_sigmask(signal.SIG_BLOCK, watched)
        print(json.dumps(dict(os.environ)), flush=True)
        while True:
            print(signal.Signals(signal.sigwait(watched)).name, sys.stdin.isatty(), flush=True)
    """
    keyboard, terminal = pty.openpty()
    login = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); os.execv(sys.argv[1], sys.argv[1:])"
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        run = start(sys.executable, "-c", program, launcher=[sys.executable, "-c", login], stdin=stdin)
        environment = json.loads(run.stdout.readline())
        run.send_signal(signal.SIGSTOP)  # so that a second SIGINT could not merge with the first
        keys.write(b"\x03")
        assert run.stdout.readline() == "SIGINT True\n"
        run.send_signal(signal.SIGUSR1)
        run.send_signal(signal.SIGCONT)
        assert run.stdout.readline() == "SIGUSR1 True\n"
        run.send_signal(signal.SIGINT)  # as a parent program would
        assert run.stdout.readline() == "SIGINT True\n"
        assert ask(environment["OPENAI_BASE_URL"], dialogue(1)).status_code == 200

        with Client(environment["RECENTD_RUN"]) as client, client.watch() as events:
            os.killpg(run.pid, signal.SIGKILL)
            assert list(events) == []  # they end when the daemon stops


def test_a_missing_program_gives_the_status_that_a_shell_would(start):
    run = start("./absent")
    assert run.communicate(timeout=60) == ("", "recentd: ./absent: No such file or directory\n")
    assert run.returncode == 127


@pytest.mark.skipif(
    not (PI.exists() and shutil.which("node")) and not os.environ.get("CI"), reason="needs pi, which .ci/run installs"
)
def test_a_real_agent_works_through_several_steps_and_is_resumed(start, provider, tmp_path):
    extension = re.search(r"```js\n(.*?)```", (ROOT / "docs/reference/coding-tools.md").read_text("utf-8"), re.DOTALL)[
        1
    ]
    (tmp_path / ".pi/agent/extensions").mkdir(parents=True)
    (tmp_path / ".pi/agent/extensions/recentd.js").write_text(extension)
    provider.window = budget = 6_000

    def work(task, files, *options):
        for number in files:
            (tmp_path / f"{number}.txt").write_text("".join(f"parcel {number}-{n} went north\n" for n in range(100)))
            provider.script(Reply(thinking="The next one.", calls=(ToolCall("read", {"path": f"{number}.txt"}),)))
        run = start("--budget", budget, "--", PI, "--model", "anthropic/claude-sonnet-4-5", *options, "-p", task)
        output, report = run.communicate("", timeout=120)
        assert (run.returncode, output) == (0, "Done.\n"), report
        assert f"in {len(files) + options.count('--continue')} requests" in report

    work("Count the parcels.", range(20))
    work("Now count the rest.", range(20, 23), "--continue")

    assert provider.refusals == []
    lengths = [len(request.messages) for request in provider.requests]
    assert sum(after <= before for before, after in itertools.pairwise(lengths)) >= 3
    assert all("Count the parcels." in request.prompt for request in provider.requests)
    assert "parcel 22-99 went north" in json.dumps(provider.requests[-1].messages[-1])
    [stored] = tmp_path.rglob("recent.json")
    assert "parcel 22-99" in stored.read_text()
