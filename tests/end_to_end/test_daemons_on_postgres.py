"""Real daemons that share one PostgreSQL database."""

import itertools
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from urllib.parse import quote, unquote

import pytest

from recentd.actors.config import StartupError
from recentd.protocol import Client
from recentd.protocol.errors import Conflict, Unavailable
from recentd.scripts.fake_llm import FakeLLM, Reply
from recentd.scripts.testing.process import DaemonProcess
from tests.support.daemon_data import dialogue, recent_json, say, traces
from tests.support.live_chats import history
from tests.support.postgres import PASSWORD
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def cluster(postgres):
    url = postgres.new_database()
    with ExitStack() as stack:
        llm = stack.enter_context(FakeLLM())
        daemons = [DaemonProcess(store=url, llm_url=llm.url, llm_model="m") for _ in range(3)]
        for daemon in daemons:
            stack.callback(daemon.close)
        with ThreadPoolExecutor() as pool:
            list(pool.map(DaemonProcess.start, daemons))
        clients = [stack.enter_context(Client(daemon.socket)) for daemon in daemons]

        def expire_leases():
            postgres.sql("UPDATE recentd.conversations SET lease_until = 0", url)

        yield SimpleNamespace(daemons=daemons, clients=clients, llm=llm, url=url, expire_leases=expire_leases)


@pytest.fixture
def chats(cluster, name):
    """One conversation, through each daemon."""
    cluster.llm.reset()
    chats = [client.conversation(name) for client in cluster.clients]
    yield chats
    chats[0].delete()


@contextmanager
def paused(daemon):
    os.kill(daemon.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(daemon.pid, signal.SIGCONT)


def hold_a_job(cluster, chat, messages=32):
    cluster.llm.script(Reply(summary="From the first daemon.", hold=True))
    cluster.llm.default = Reply(summary="From a later daemon.")
    chat.configure(budget=2_000)
    chat.append(dialogue(messages))
    cluster.llm.wait_for_requests(1)


def test_every_op_through_one_daemon_shows_through_the_others(cluster, chats, name):
    a, b, c = chats
    messages = [*dialogue(29), say("The locker code is walrus.", "assistant")]
    assert [chat.context().messages for chat in chats] == [[], [], []]
    a.configure(budget=5_000)
    assert b.configure().budget == 5_000
    assert b.append(messages[:10], key="k") == c.append(messages[:10], key="k") == 10
    with pytest.raises(Conflict):
        a.append(messages[:9], key="k")
    assert a.turn(messages[10:]).messages == history(b) == messages
    assert [hit.seq for hit in c.search("walrus")] == [30]

    c.pin(4)
    assert a.status().pins == [4]
    assert b.compact(summary="Vans go north.") == "merged"
    assert [memo.text for memo in c.memos()] == ["Vans go north."]
    assert a.context().messages == b.context().messages == c.context().messages != messages
    a.unpin(4)
    assert b.status().pins == []

    c.fork(name + "-fork", seq=6)
    assert history(cluster.clients[0].conversation(name + "-fork")) == messages[:6]
    b.rewind(8)
    assert (a.context().messages, c.search("walrus")) == (messages[:8], [])
    edited = [*messages[:7], say("Another reply.", "assistant")]
    assert c.sync(edited).messages == a.context().messages == edited
    assert [entry.message for entry in b.entries(displaced=True)] == [messages[7]]
    assert a.compact() == "merged"
    assert b.jobs()[0].outcome == "merged"

    a.close()
    c.delete()
    assert (b.context().messages, cluster.clients[0].list(name)) == ([], [name + "-fork"])
    assert b.append(say("Anew.")) == 1
    assert history(a) == [say("Anew.")]


def test_simultaneous_appends_are_each_stored_once_and_seen_at_once(chats):
    def talk(number):
        here, there = chats[number % 3], chats[(number + 1) % 3]
        placed = {}
        for turn in range(15):
            message = say(f"{number}/{turn}")
            seq = here.append(message)
            assert there.context().messages[seq - 1] == message
            placed[seq] = message
        return placed

    with ThreadPoolExecutor(6) as pool:
        placed = {seq: message for part in pool.map(talk, range(6)) for seq, message in part.items()}
    assert history(chats[0]) == [placed[seq] for seq in range(1, 91)]


def test_one_job_runs_across_daemons_and_its_memo_survives_their_appends(cluster, chats):
    a, b, c = chats
    hold_a_job(cluster, a)
    for chat in (b, c, b):
        chat.turn(say("More."), say("Yes.", "assistant"))
    assert [job.outcome for job in c.jobs()] == ["running"]
    cluster.llm.release()
    eventually(lambda: c.status().memo == "From the first daemon.")
    assert (cluster.llm.count, len(history(a))) == (1, 38)


def test_a_caller_waits_for_another_daemons_job(cluster, chats):
    a, b, _ = chats
    counters = cluster.clients[1].status().counters
    hold_a_job(cluster, a, messages=60)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(b.context, wait=60)
        eventually(lambda: cluster.clients[1].status().counters["commits"] > counters["commits"] + 3)
        cluster.llm.release()
        assert not waiting.result().degraded
    assert cluster.clients[1].status().counters["jobs_started"] == counters["jobs_started"]


def test_a_paused_daemon_cannot_commit_a_stale_memo(cluster, chats):
    a, b, _ = chats
    hold_a_job(cluster, a)
    first = b.jobs()[0].id
    with paused(cluster.daemons[0]):
        b.rewind(0)
        b.append(dialogue(32))
        cluster.expire_leases()
        eventually(b.memos)
        cluster.llm.release()
    eventually(lambda: a.status().gauge.job is None)
    assert [memo.text for memo in a.memos()] == ["From a later daemon."]
    assert next(job.outcome for job in b.jobs() if job.id == first) != "merged"


def test_a_killed_daemons_conversation_is_served_at_once_and_its_summary_picked_up(cluster, chats):
    a, b, c = chats
    hold_a_job(cluster, a)
    assert b.context().seq == 32
    b.close()
    a.append(say("Still here."))
    cluster.daemons[0].kill()
    try:
        cluster.expire_leases()
        cluster.llm.wait_for_requests(2)  # though nobody has asked the other daemons for anything
        eventually(lambda: [job.outcome for job in c.jobs()] == ["merged", "interrupted"])
        assert b.turn(say("Yes.", "assistant")).seq == 34
    finally:
        cluster.daemons[0].start()


def test_a_summary_that_is_merged_while_another_daemon_claims_it_is_not_made_again(cluster, chats, postgres):
    a, b, _ = chats

    def blocked():
        return len(postgres.sql("SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'"))

    def requests():
        return cluster.clients[1].status().counters["requests"]

    hold_a_job(cluster, a)
    with ThreadPoolExecutor() as pool, postgres.connect(cluster.url) as connection, connection.transaction():
        connection.execute("SELECT FROM recentd.conversations FOR UPDATE")
        cluster.llm.release()
        eventually(lambda: blocked() >= 1)  # the merge, which gives up the lease
        pool.submit(b.history)
        eventually(lambda: blocked() >= 2)  # a claim, from a window without that memo
        # A request that overtakes the refusal of that claim ends the job as moot, though it never began.
        own_requests = itertools.count(requests() + 1)
        pool.submit(b.jobs)
        eventually(lambda: requests() > next(own_requests))
    eventually(lambda: b.status().memo == "From the first daemon." and b.status().gauge.job is None)
    assert [job.outcome for job in b.jobs()] == ["merged"]
    assert cluster.llm.count == 1


def test_nobody_waits_for_the_job_of_a_killed_daemon(cluster, chats, postgres):
    a, b, _ = chats
    hold_a_job(cluster, a, messages=60)
    cluster.daemons[0].kill()
    try:
        postgres.sql("UPDATE recentd.conversations SET lease_until = lease_until + 30", cluster.url)
        assert b.context(wait=300).degraded  # waiting would have outlasted the lease, and got a summary
        assert cluster.llm.count == 1
    finally:
        cluster.daemons[0].start()


def test_the_flag_of_a_compact_that_was_cut_short_is_not_polled_for_ever(cluster, chats, postgres, name):
    chats[0].append(dialogue(4))
    for chat in chats:
        chat.close()
        chat.history()
    flag = f"recentd.conversations SET backlog = 1 WHERE id = (SELECT id FROM recentd.names WHERE stem = '{name}')"
    postgres.sql(f"UPDATE {flag}", cluster.url)
    eventually(lambda: not cluster.clients[0].call("list", conversation=name, details=True)["details"][0]["backlog"])


def test_export_and_import_move_a_store_there_and_back(cluster, daemon, chat, name):
    def recentd(*arguments, on, given=None):
        command = [sys.executable, "-P", "-m", "recentd.scripts.cli", *arguments, "--socket", on.socket]
        return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout

    def facts(chat):
        return chat.configure(), list(chat.entries()), list(chat.memos()), chat.status().pins

    chat.configure(budget=5_000, instructions="Mind the vans.")
    chat.append(dialogue(30), times=[f"2020-01-{day:02}T10:00:00+02:00" for day in range(1, 31)])
    chat.pin(3)
    chat.compact(summary="Vans go north.")
    before = facts(chat)
    recentd("import", "-", on=cluster.daemons[0], given=recentd("export", name, on=daemon))
    assert facts(cluster.clients[1].conversation(name)) == before
    chat.delete()
    recentd("import", "-", on=daemon, given=recentd("export", name, on=cluster.daemons[2]))
    assert facts(chat) == before


def test_each_daemon_keeps_recent_json_and_drops_it_after_a_delete_elsewhere(cluster, chats, name):
    messages = dialogue(2, "zeppelinquartz")
    for number in (0, 1):
        chats[number].append(messages[number])
        eventually(lambda number=number: recent_json(cluster.daemons[number], name) == messages[: number + 1])
    chats[2].delete()
    eventually(lambda: not any(traces(daemon, "zeppelinquartz") for daemon in cluster.daemons))


def test_without_the_database_errors_are_retryable_and_the_daemon_recovers(cluster, chats, postgres, name):
    chats[0].append(say("one"))
    with Client(cluster.daemons[0].socket, retry_for=0) as client:
        chat = client.conversation(name)
        postgres.stop()
        try:
            for request in chat.context, client.list, lambda: chat.append(say("two"), key="k"):
                with pytest.raises(Unavailable, match="postgresql://app@") as caught:
                    request()
                assert PASSWORD not in str(caught.value)
            assert PASSWORD not in repr(client.status())
        finally:
            postgres.start()
        assert chat.append(say("two"), key="k") == 2
    assert history(chats[1]) == [say("one"), say("two")]
    assert not any(PASSWORD in daemon.log or "Traceback" in daemon.log for daemon in cluster.daemons)


def test_a_wrong_password_stops_the_start_without_being_shown(start_daemon, postgres_url):
    with pytest.raises(StartupError, match="password authentication failed") as caught:
        start_daemon(store=postgres_url.replace(PASSWORD, "Qx7Zk9"))
    assert "Qx7Zk9" not in str(caught.value)
    assert "\n" not in str(caught.value)


@contextmanager
def losing_one_answer(url, marker):
    """Gives a URL that relays to `url`, but hangs up instead of passing on the first answer to `marker`."""
    host = url.rpartition("@")[2].partition(":")[0]
    lost, finished = threading.Event(), threading.Event()

    def relay(daemon):
        with daemon, socket.socket(socket.AF_UNIX) as server:
            server.connect(f"{unquote(host)}/.s.PGSQL.5432")
            doomed = False
            while data := (source := select.select([daemon, server], [], [])[0][0]).recv(1 << 20):
                if source is daemon:
                    doomed |= marker in data and not lost.is_set()
                    server.sendall(data)
                elif doomed:
                    lost.set()
                    break
                else:
                    daemon.sendall(data)

    def accept():
        while not finished.is_set():
            if select.select([listener], [], [], 0.05)[0]:
                pool.submit(relay, listener.accept()[0])

    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.create_server(f"{folder}/.s.PGSQL.5432", family=socket.AF_UNIX) as listener,
        ThreadPoolExecutor(16) as pool,
    ):
        pool.submit(accept)
        try:
            yield url.replace(host, quote(folder, safe=""))
        finally:
            finished.set()


def test_a_commit_whose_answer_is_lost_is_settled_by_its_key(postgres_url):
    with (
        losing_one_answer(postgres_url, b"in doubt") as url,
        DaemonProcess(store=url) as daemon,
        Client(daemon.socket, retry_for=0) as client,
    ):
        chat = client.conversation("c")
        chat.append(say("one"))
        with pytest.raises(Unavailable):
            chat.append(say("in doubt"), key="k")
        assert chat.append(say("in doubt"), key="k") == 2
        assert chat.context().messages == history(chat) == [say("one"), say("in doubt")]
