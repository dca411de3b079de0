"""Both commands, with real processes, for a moment each. No figure is judged."""

import json
import os
import shlex
import signal
import threading
from xml.etree import ElementTree

import pytest

from recentd.protocol import Client
from recentd.scripts.bench.compare import bench
from recentd.scripts.bench.compare.driver import Load, drive
from recentd.scripts.bench.compare.figures import Figure
from recentd.scripts.bench.compare.setups import LANGCHAIN, REDIS, SESSION, SETUPS, SetupOptions
from recentd.scripts.bench.corpus import sized
from recentd.scripts.bench.loadtest.cluster import Cluster
from recentd.scripts.cli import demo_conversation
from recentd.scripts.cli.entry import run

SMALL = "seconds = 1\nconversations = 4\nrate = 20\nlatency = 0\ndaemon.budget = 3000\n"
PATIENT = SMALL + "stall = 600\n"


@pytest.fixture
def transcript(tmp_path):
    file = tmp_path / "story.json"
    file.write_text(json.dumps(demo_conversation.conversation()))
    return file


@pytest.fixture
def loadtest(tmp_path, capsys):
    def play(scenario, *arguments, status=0):
        (tmp_path / "mine.toml").write_text(scenario)
        code = run(["loadtest", str(tmp_path / "mine.toml"), "--out", str(tmp_path), *arguments])
        output = "".join(capsys.readouterr())
        assert code == status, output
        result = tmp_path / "mine.json"
        return output, json.loads(result.read_text()) if result.exists() else None

    return play


def breached(result):
    return [verdict["promise"] for verdict in result["promises"] if verdict["breaches"]]


def test_a_transcript_is_played_through_an_outage_and_a_kill(loadtest, transcript, tmp_path):
    faults = """faults = [
        {kind = "slow", at = 0, seconds = 0.2, latency = 0.1}, {kind = "burst", at = 0.1, seconds = 0.2, rate = 50},
        {kind = "outage", at = 0.3, seconds = 0.3}, {kind = "kill", at = 0.7},
    ]"""
    output, result = loadtest(f"{PATIENT}transcript = '{transcript.name}'\n{faults}")
    assert all(verdict["checks"] >= 4 for verdict in result["promises"])
    assert 4 * 26 <= result["turns"] + result["unsent"] <= 4 * 27  # 20 a second, and 6 more from the burst
    assert {fault["kind"] for fault in result["faults"]} == {"slow", "burst", "outage", "kill"}
    assert "It loses nothing" in output
    labels = {element.text for element in ElementTree.parse(tmp_path / "mine.svg").iter()}
    assert {"model down", "kill -9", "Every promise kept"} <= labels


def test_a_daemon_that_comes_back_without_its_data_fails_the_run(loadtest, monkeypatch, tmp_path):
    async def kill_and_forget(cluster, fault):
        cluster.daemons[0].kill()
        cluster.daemons[0].start(data=tmp_path / "empty")

    monkeypatch.setattr(Cluster, "_kill", kill_and_forget)
    output, result = loadtest(PATIENT + "faults = [{kind = 'kill', at = 0.2}]", status=1)
    assert breached(result) == ["It loses nothing", "It keeps what matters"]
    assert "recentd: breached: it loses nothing" in output


def test_a_daemon_that_dies_by_itself_ends_the_run(loadtest, monkeypatch):
    def die(cluster):
        os.kill(cluster.daemons[0].pid, signal.SIGKILL)

    monkeypatch.setattr(Cluster, "resource_usage", die)
    output, result = loadtest(PATIENT, "--seconds", "600", status=1)
    assert breached(result) == ["It does not stall"]
    assert "a daemon exited by itself" in output


def test_three_daemons_lose_nothing_in_a_kill_and_a_database_restart(loadtest, postgres, postgres_url, tmp_path):
    asked, done = tmp_path / "asked", tmp_path / "done"
    os.mkfifo(asked)
    os.mkfifo(done)

    def restart():  # the server is this process's child, so the command can only ask
        asked.read_text()
        postgres.stop()
        postgres.start()
        done.write_text("")

    threading.Thread(target=restart, daemon=True).start()
    command = f"echo > {shlex.quote(str(asked))}; cat {shlex.quote(str(done))}"
    faults = "faults = [{kind = 'kill', at = 0.2, daemon = 2}, {kind = 'restart_database', at = 0.5}]"
    scenario = f"{PATIENT}daemons = 3\n{faults}"
    _, result = loadtest(scenario, "--store", postgres_url, "--restart-command", command, "--seconds", "2")
    assert {fault["kind"] for fault in result["faults"]} == {"kill", "restart_database"}
    assert postgres.sql("SELECT count(*) FROM recentd.conversations", postgres_url) == [(0,)]


def test_a_database_in_use_is_refused_and_left_alone(loadtest, start_daemon, postgres_url):
    with Client(start_daemon(store=postgres_url).socket) as client:
        client.conversation("loadtest-mine").append({"role": "user", "content": "Keep me."})
        output, _ = loadtest(PATIENT, "--store", postgres_url, status=1)
        assert "measure on an empty database" in output
        assert client.list() == ["loadtest-mine"]


def test_a_scenario_says_which_options_it_needs(loadtest):
    assert "give --store" in loadtest(SMALL + "daemons = 2", status=2)[0]
    restart = SMALL + "faults = [{kind = 'restart_database', at = 0}]"
    assert "give --restart-command" in loadtest(restart, "--store", "postgresql://", status=2)[0]


def test_compare_prints_and_stores_the_chosen_parts(transcript, tmp_path, capsys):
    parts = ["outage", "postgres", "memory", "disk", "reopen", "ops"]
    brief = ["--seconds", "0.1", "--rounds", "1", "--scale", "0.002", "--out", str(tmp_path)]
    assert run(["compare", str(transcript), *brief, *(f"--only={part}" for part in parts)]) == 0
    report = json.loads((tmp_path / "compare.json").read_text())["parts"]
    assert list(report) == parts
    text, used, ratio = report["disk"]
    assert ratio["value"] == pytest.approx(used["value"] / text["value"])
    assert ratio["met"] == (ratio["value"] <= 3)
    assert {"fork", "search", "delete"} <= {figure["measure"] for figure in report["ops"] if figure["value"]}
    assert "met" not in report["postgres"][0]
    assert "needs --store" in capsys.readouterr().out


@pytest.mark.parametrize(("side", "setup"), [(side, setup) for side in SETUPS for setup in SETUPS[side]])
def test_every_side_does_turns_in_every_setup(side, setup, transcript, tmp_path, daemon, name):
    if reason := bench.missing_requirement(side):
        pytest.skip(reason)
    load = Load(names=[f"{name}-1", f"{name}-2"], seconds=0.02, warm_up=0, fill=2)

    def measure(path):
        return drive(side, setup, SetupOptions(path), load, sized(transcript), {})

    if side == REDIS:
        with bench.redis_server() as (socket, _):
            sample = measure(socket)
    else:
        sample = measure(tmp_path if side in (SESSION, LANGCHAIN) else daemon.socket)
    assert sample.latencies
    assert not sample.degraded


def test_a_target_is_met_missed_or_not_measured():
    assert [Figure("", value, "x", at_least=3).met for value in (3, 2.9, None)] == [True, False, None]
    assert [Figure("", value, "x", at_most=1).met for value in (1, 1.1, None)] == [True, False, None]
