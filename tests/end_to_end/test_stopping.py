"""Real daemons that are killed or stopped under load. `RECENTD_TEST_KILLS=200` makes the long run."""

import contextlib
import json
import os
import random
import select
import signal
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from recentd.protocol import Client
from recentd.protocol.errors import Unavailable
from recentd.scripts.fake_llm import FakeLLM, Reply
from tests.support.live_chats import BUDGET, exchange, history

KILLS = int(os.environ.get("RECENTD_TEST_KILLS", "4"))


class Talker:
    """Takes turns until the daemon is gone, with no retries, and remembers what was acknowledged."""

    def __init__(self, name):
        self.name = name
        self.acknowledged = []
        self.unanswered = None  # the batch of the turn that failed
        self._chance = random.Random(name)

    def talk(self, client, turns):
        chat = client.conversation(self.name)
        with contextlib.suppress(Unavailable):
            while True:
                words = self._chance.choice((5, 40, 150))
                self.unanswered = [each for _ in range(self._chance.randint(1, 3)) for each in exchange(chat, words)]
                self.send(chat)
                turns.release()

    def send(self, chat):
        context = chat.turn(self.unanswered, key=str(len(self.acknowledged)), wait=0)
        self.acknowledged += self.unanswered
        assert context.seq == len(self.acknowledged) and context.tokens <= BUDGET


@pytest.fixture
def daemon(start_daemon):
    with FakeLLM(Reply(latency=0.01), record=False) as llm:
        yield start_daemon(budget=BUDGET, llm_url=llm.url, llm_model="m")


def stop_under_load(daemon, talkers, how, chance):
    turns = threading.Semaphore(0)
    with Client(daemon.socket, retry_for=0) as client, ThreadPoolExecutor(len(talkers)) as pool:
        talking = [pool.submit(talker.talk, client, turns) for talker in talkers]
        try:
            for _ in range(chance.randint(20, 200)):
                assert turns.acquire(timeout=60)
            time.sleep(chance.uniform(0, 0.01))  # so that the signal does not always follow a reply
        finally:
            status = daemon.stop(how)
            for each in talking:
                each.result()
    return status


def snapshots(daemon):
    return {path.parent.name: json.loads(path.read_bytes()) for path in daemon.data.glob("conversations/*/recent.json")}


def test_every_acknowledged_append_survives_kill_9_and_a_retry_stores_the_rest_once(daemon):
    chance, talkers = random.Random(1), [Talker(f"talker-{number}") for number in range(8)]
    stored_unanswered = 0
    for _ in range(KILLS):
        checked = [len(talker.acknowledged) for talker in talkers]
        assert stop_under_load(daemon, talkers, signal.SIGKILL, chance) == -signal.SIGKILL
        assert all(isinstance(messages, list) for messages in snapshots(daemon).values())
        with Client(daemon.start().socket) as client:
            for talker, after in zip(talkers, checked, strict=True):
                chat, new = client.conversation(talker.name), talker.acknowledged[after:]
                stored = [entry.message for entry in chat.entries(after=after)]
                assert stored in (new, new + talker.unanswered)
                stored_unanswered += stored != new
                talker.send(chat)

    with Client(daemon.socket) as client:
        for talker in talkers:
            chat = client.conversation(talker.name)
            assert history(chat) == talker.acknowledged
            chat.compact()
            assert chat.memos() and not chat.context().degraded
    assert daemon.stop() == 0 and "level=error" not in daemon.log
    with contextlib.closing(sqlite3.connect(daemon.data / "recentd.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    total = sum(len(talker.acknowledged) for talker in talkers)
    print(f"{KILLS} kills, {total} messages acknowledged, {stored_unanswered} batches stored but not acknowledged")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_under_load_shuts_down_in_order_and_loses_nothing(daemon, how):
    talkers = [Talker(f"talker-{number}") for number in range(8)]
    assert stop_under_load(daemon, talkers, how, random.Random(how)) == 0
    assert not daemon.socket.exists()
    assert "event=stopped" in daemon.log.splitlines()[-1] and "level=error" not in daemon.log

    files = snapshots(daemon)
    with FakeLLM("hang") as silent, Client(daemon.start(llm_url=silent.url).socket) as client:
        for talker in talkers:
            chat = client.conversation(talker.name)
            assert history(chat) == talker.acknowledged  # and no more: whatever was stored was also answered
            assert chat.context(wait=0).messages == files.get(talker.name, [])
            assert "interrupted" not in [job.outcome for job in chat.jobs(limit=100)]


ENDLESS_RULE = """
import os, sys
from recentd.actors import daemon
from recentd.actors.compaction import plan
from recentd.scripts.cli import main

def endless(window):
    open(os.environ["RECENTD_TEST_FIFO"], "w").close()
    while True:
        pass

plan.settled, daemon.SHUTDOWN_SECONDS = endless, 0.2
sys.argv[1:] = ["serve"]
main()
"""


def test_a_rule_that_never_ends_holds_up_neither_other_conversations_nor_sigterm(start_daemon, tmp_path):
    os.mkfifo(fifo := tmp_path / "looping")
    looping = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    daemon = start_daemon(
        budget=BUDGET, launcher=[sys.executable, "-c", ENDLESS_RULE], environment={"RECENTD_TEST_FIFO": str(fifo)}
    )
    with Client(daemon.socket, retry_for=0) as client, ThreadPoolExecutor(1) as pool:
        stuck, other = client.conversation("stuck"), client.conversation("other")
        turn = pool.submit(stuck.turn, exchange(stuck, 2 * BUDGET))
        try:
            assert select.select([looping], [], [], 60)[0]
            assert other.turn(exchange(other)).seq == 2
        finally:
            os.close(looping)
            status = daemon.stop()
        assert status == 1 and isinstance(turn.exception(), Unavailable)
