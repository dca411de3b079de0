"""Upgrading a store of format 1: all or nothing, by one daemon of many, and never under an older one."""

import gzip
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from recentd.protocol.errors import Unavailable
from recentd.storage.sql import migrations
from recentd.storage.store import CannotOpen
from tests.support.writes import change, commit, create, history

V1 = Path(__file__).parents[2] / "formats/v1"
KILLED_BEFORE_THE_COMMIT = """
import os, pathlib, sys
from recentd.storage.sql import migrations
from recentd.storage import backends

def migrate(execute, dialect, found, migrate=migrations.migrate):
    if not dialect.postgres:
        execute("PRAGMA cache_size = 1")  # so that its changes reach the disk
    migrate(lambda sql: list(execute(sql)), dialect, found)
    os.kill(os.getpid(), 9)

migrations.migrate = migrate
backends.open_store(pathlib.Path(sys.argv[1]), sys.argv[2] or None)
"""


@pytest.fixture
def old_url(postgres, postgres_url):
    postgres.sql(gzip.decompress((V1 / "postgres.sql.gz").read_bytes()), postgres_url)
    return postgres_url


@pytest.fixture
def old(url, tmp_path, request):
    """The URL of a store of format 1, or None for one in the data folder."""
    shutil.copytree(V1 / "data", tmp_path / "data")
    return url and request.getfixturevalue("old_url")


def assert_whole(store):
    listings = store.listings("", None, 9)
    assert [listing.name for listing in listings] == ["Team/账单", "edited", "incident", "incident-fork"]
    for listing in listings:
        stored = store.load(listing.name)
        assert len(history(store, stored.head)) == stored.last > 0
        assert commit(store, change(stored.head, stored.last))
    assert create(store).id > max(head.id for head in store.heads(0, 4))


def test_a_kill_during_the_migration_loses_nothing(old, opener, tmp_path):
    command = [sys.executable, "-c", KILLED_BEFORE_THE_COMMIT, tmp_path / "data", old or ""]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert_whole(opener(old))


def test_a_migration_that_fails_changes_nothing(old, opener, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(Exception, match="nowhere"):
        patch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, lambda _: ["DROP TABLE nowhere"]])
        opener(old)
    assert_whole(opener(old))


def test_daemons_may_start_on_an_old_store_together(old_url, opener):
    ready = threading.Barrier(4)

    def start(number):
        ready.wait()
        return opener(old_url, f"daemon{number}")

    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(start, range(4)))
    assert_whole(stores[0])
    assert len({store.head("c") for store in stores}) == 1


def test_a_daemon_of_format_1_holds_the_upgrade_back_and_cannot_come_back(old_url, opener, postgres, monkeypatch):
    import psycopg

    from recentd.storage.postgres import database as backend

    with postgres.connect(old_url) as session, monkeypatch.context() as patch:
        session.execute(f"SELECT pg_advisory_lock_shared({backend._CONNECTED_LOCK}, 7)")  # as each of its sessions does
        patch.setattr(backend, "_DISCONNECT_WAIT_SECONDS", 0)
        with pytest.raises(CannotOpen, match="has format 1, and an older recentd is still connected"):
            opener(old_url)
        assert session.execute("SELECT * FROM recentd.format").fetchall() == [(1,)]
        opener(postgres.new_database())
    assert_whole(opener(old_url))
    with pytest.raises(psycopg.errors.UndefinedColumn):
        postgres.sql("SELECT version FROM recentd.conversations", old_url)  # as each of its loads and changes does


def test_a_daemon_that_was_cut_off_during_an_upgrade_stays_out(opener, postgres, postgres_url):
    store = opener(postgres_url)
    store._database.close()
    postgres.sql("UPDATE recentd.format SET version = 99", postgres_url)
    with pytest.raises(Unavailable, match="now has format 99"):
        create(store)
