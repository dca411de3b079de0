"""Several stores on one PostgreSQL database, and a server that misbehaves."""

import random
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from recentd.protocol.errors import Unavailable
from recentd.storage.changes import BreakerNote, Check, Erase, IndexBatch, JobNote, Lease
from recentd.storage.postgres import database as backend
from recentd.storage.postgres import session as postgres_session
from recentd.storage.records import BreakerState, Head, Memo
from recentd.storage.store import CannotOpen
from tests.support.postgres import PASSWORD, Postgres
from tests.support.writes import change, commit, create, entries, entry, history, job


@pytest.fixture
def pair(opener, postgres_url):
    return opener(postgres_url, "one"), opener(postgres_url, "two")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(postgres_session, "_SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(backend, "STALLED_SECONDS", 0)


def test_daemons_may_make_their_first_start_together(opener, postgres_url):
    ready = threading.Barrier(4)

    def start(number):
        ready.wait()
        return create(opener(postgres_url, f"daemon{number}"), f"c{number}").id

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(start, range(4)))) == 4


def test_overlapping_groups_neither_deadlock_nor_lose_a_write(opener, postgres_url):
    names = [f"c{number}" for number in range(8)]
    stores = [opener(postgres_url, f"daemon{number}") for number in range(3)]

    def work(number):
        store, shuffler, stored = stores[number], random.Random(number), []
        for turn in range(25):
            group = []
            for name in shuffler.sample([*names, *(f"new{turn}-{n}" for n in range(4))], 10):
                found = store.load(name)
                head, seq = (found.head, found.last + 1) if found else (Head(name), 1)
                group.append(change(head, seq, entries=[entry(seq, f"{number} {turn}")]))
            if doomed := store.load("doomed"):
                group.insert(5, Erase(doomed.head))
            results = store.commit([*group, change(Head("doomed"), 0)])
            kept = [write for write, head in zip(group, results, strict=False) if head and head.name != "doomed"]
            stored += [(write.head.name, *write.entries) for write in kept]
        return stored

    with ThreadPoolExecutor(3) as pool:
        acknowledged = [pair for stored in pool.map(work, range(3)) for pair in stored]
    listed = [listing.name for listing in stores[0].listings("", None, 1000)]
    found = [(name, one) for name in listed for one in stores[0].load(name).entries]
    assert len(acknowledged) == len(found) > 100
    assert set(acknowledged) == set(found)


def test_one_daemon_holds_a_lease_until_it_ends_or_expires(pair, postgres, postgres_url):
    one, two = pair
    head = create(one)
    assert commit(one, JobNote(head.id, job(1))) is Lease.GRANTED
    assert two.commit([JobNote(head.id, job(2)), JobNote(head.id, job(2, "failed"))]) == [Lease.HELD] * 2
    assert (two.backlog(), two.jobs(head.id, 9)) == ([], [job(1)])

    postgres.sql("UPDATE recentd.conversations SET lease_until = lease_until - 15", postgres_url)
    assert (two.backlog(), two.jobs(head.id, 9)) == (["c"], [job(1, "interrupted")])
    assert commit(two, JobNote(head.id, job(2))) is Lease.GRANTED
    assert commit(one, JobNote(head.id, job(1))) is Lease.HELD

    assert commit(two, change(head, 3, memo=Memo(2, "new", 0.0), job=job(2, "merged")))
    assert commit(one, change(head, 3, memo=Memo(2, "stale", 0.0), job=job(1, "merged"))) is None
    assert one.load("c").memo.text == "new"
    assert commit(one, JobNote(head.id, job(3))) is Lease.HELD
    assert commit(one, JobNote(head.id, replace(job(3), range=(3, 3)))) is Lease.GRANTED


def test_each_daemon_has_its_own_outage(pair):
    one, two = pair
    commit(one, BreakerNote(BreakerState(failures=2)))
    assert (one.breaker_state().failures, two.breaker_state().failures) == (2, 0)


@pytest.mark.parametrize("half_sent", [False, True])
def test_a_daemon_that_stalls_in_a_transaction_loses_its_locks(pair, impatient, half_sent):
    one, two = pair
    head = create(one)
    with pytest.raises(Unavailable), one._database.write() as stalled:
        stalled.lock([], [head.id])
        stalled.sync()
        stalled.execute("DELETE FROM messages")
        if half_sent:
            stalled._pq.flush()
        assert commit(two, change(head, 4, entries=[entry(4)]))
    assert history(one, head) == entries(1, 4)


def test_a_slow_statement_is_waited_for(pair, impatient):
    with pair[0]._database.read() as session:
        assert list(session.execute("SELECT 7 FROM pg_sleep(0.8)")) == [(7,)]


def test_the_store_outlives_a_restart_of_the_server(pair, opener, postgres, postgres_url):
    one, idle = pair
    head = create(one)
    postgres.stop()
    try:
        for attempt, error in [
            (lambda: one.load("c"), Unavailable),
            (lambda: commit(one, change(head, 4, entries=[entry(4)])), Unavailable),
            (lambda: opener(postgres_url), CannotOpen),
        ]:
            with pytest.raises(error, match="cannot reach postgresql://app@") as caught:
                attempt()
            assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    finally:
        postgres.start()
    assert commit(idle, change(idle.head("c"), 4, entries=[entry(4)]))
    assert history(one, head) == entries(1, 4)


def test_nothing_from_before_a_failover_passes_for_current(opener):
    with Postgres() as server:
        url = server.new_database()
        one, two = opener(url, "one"), opener(url, "two")
        head = create(one)
        with server.failing_over():
            lost = commit(one, change(head, 4, entries=[entry(4, "lost")]))
            lost_ids = {create(one, f"lost{number}").id for number in range(40)}
            generation = one.load("c").settings.generation
            batch = IndexBatch(head.id, one.indexed(head.id, ()).epoch, 3, [(4, {"lost"})], b"..")
        new = commit(two, change(two.head("c"), 4, entries=[entry(4, "new")]))
        assert one.commit([Check(lost), change(lost, 5, entries=[entry(5)]), batch]) == [None, None, False]
        assert (one.head("c"), history(one, new)[-1]) == (new, entry(4, "new"))
        # A cursor or a running job that holds the lost message is of another generation.
        assert one.load("c").settings.generation == two.load("c").settings.generation != generation
        assert create(two, "fresh").id > max(lost_ids)


def test_a_server_that_hangs_is_unavailable(opener, postgres, postgres_url, impatient):
    store = opener(postgres_url + "?connect_timeout=2")
    head = create(store)
    with postgres.frozen(), pytest.raises(Unavailable):
        commit(store, change(head, 4, entries=[entry(4)]))
    store._database._hung_until = 0
    assert commit(store, change(head, 4, entries=[entry(4)]))


def test_a_newer_format_is_refused(pair, opener, postgres, postgres_url):
    postgres.sql("UPDATE recentd.format SET version = 99", postgres_url)
    with pytest.raises(CannotOpen, match=r"newer recentd \(format 99"):
        opener(postgres_url)


def test_the_applications_own_tables_are_left_alone(opener, postgres, postgres_url):
    postgres.sql("CREATE TABLE messages AS SELECT 'mine' AS text", postgres_url)
    create(opener(postgres_url))
    assert postgres.sql("SELECT * FROM messages", postgres_url) == [("mine",)]


def test_the_address_has_no_password(opener, postgres_url):
    bare = postgres_url.replace(f":{PASSWORD}", "")
    assert opener(postgres_url).address == opener(f"{bare}?password={PASSWORD}").address == bare


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://app:Qx7Zk9@HOST/db",
        "postgresql://app:Qx7@Zk9@HOST/db",
        "postgresql://app:Qx7/Zk9@HOST/db",
        "postgresql://app:12/Qx7?Zk9@HOST/db",
        "postgresql://app:Qx7%Zk9@HOST/db",
        "postgresql://app:Qx7%ffZk9@HOST/db",
        "postgresql://app:Qx7Zk9",
        "postgresql://app:Qx7Zk9@[HOST/db",
        "postgresql://HOST?password=Qx7@Zk9",
        "postgresql://HOST/db?password=Qx7&Zk9",
        "postgresql://HOST/db&password=Qx7Zk9",
        "postgresql://HOST/db?password=Qx7Zk9&sslmode=nonsense",
        "postgres:/app:Qx7Zk9@HOST/db",
        "mysql://app:Qx7Zk9@HOST/db",
        "host=HOST password=Qx7 Zk9",
    ],
)
def test_a_bad_url_is_one_line_without_the_password(opener, postgres_url, form):
    host = postgres_url.rpartition("@")[2].partition("/")[0]
    with pytest.raises(CannotOpen) as caught:
        opener(form.replace("HOST", host))
    shown = "".join(traceback.format_exception(caught.value))
    assert "Qx7" not in shown and "Zk9" not in shown and "\n" not in str(caught.value)


def test_without_psycopg_the_error_names_the_extra(opener, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, backend.__name__)
    with pytest.raises(CannotOpen, match=r"pip install 'recentd\[postgres\]'"):
        opener("postgresql:///db")
