"""The database file: what is refused, what is left behind, and copies of it."""

import errno
import os
import random
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

from recentd.protocol.limits import MIB
from recentd.storage.backends import open_store
from recentd.storage.changes import Erase, JobNote, Lease
from recentd.storage.records import Head, Layout, Memo
from recentd.storage.sqlite import database as backend
from recentd.storage.sqlite.backup import backup
from recentd.storage.sqlite.copier import Copier
from recentd.storage.sqlite.scrub import scrub_whole
from recentd.storage.store import CannotOpen
from tests.support.writes import change, commit, create, entries, entry, history, job


@pytest.fixture
def database(tmp_path):
    return tmp_path / "data/recentd.db"


def on_disk(folder):
    # In another process, because closing a file here would drop the locks that SQLite holds on it.
    return subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout


def run_sql(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()


def interleave(store):
    """Grows 60 conversations side by side, which has SQLite move rows from page to page."""
    chance = random.Random(1)
    heads = [Head(f"NAME{number:02}" * chance.randint(1, 5)) for number in range(60)]
    lasts = [0] * 60

    def grow(number):
        seq = lasts[number] = lasts[number] + 1
        text = f"TEXT{number:02}" * chance.randint(2, chance.choice([10, 60, 300]))
        extras = {"layout": Layout(digest=text * 4), "memo": Memo(seq, text, 0.0)} if chance.random() < 0.2 else {}
        return change(heads[number], seq, entries=[entry(seq, text)], **extras)

    for _ in range(40):
        numbers = chance.sample(range(60), 50)
        for number, head in zip(numbers, store.commit([grow(number) for number in numbers]), strict=True):
            heads[number] = head
    return heads


def scrub(store):
    while (progress := store.scrub()) == "more":
        pass
    assert progress == "done"


def run_elsewhere(path, sql):
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute(sys.argv[2]).fetchall(); c.close()"
    subprocess.run([sys.executable, "-I", "-S", "-c", code, path, sql], check=True)


def erase_half_and_look(store, heads, database):
    # Which page holds a stray copy is chance, so after one erasure no page may have anything left to scrub.
    assert commit(store, Erase(heads[0]))
    scrub(store)
    copy = database.parent.with_name("scrubbed.db")
    subprocess.run(["cp", database, copy], check=True)
    before = sha256(copy.read_bytes()).digest()
    scrub_whole(copy, run_sql(database, "PRAGMA page_size")[0][0])
    assert sha256(copy.read_bytes()).digest() == before

    assert all(store.commit([Erase(head) for head in heads[2::2]]))
    scrub(store)
    commit(store, change(heads[1], store.load(heads[1].name).last))
    left = on_disk(database.parent)
    for marker in (b"TEXT%02d", b"NAME%02d"):
        assert [number for number in range(60) if marker % number in left] == list(range(1, 60, 2))
    assert run_sql(database, "PRAGMA integrity_check") == [("ok",)]


def test_the_folder_and_its_files_are_private(opener, database):
    create(opener())
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (database.parent, *database.parent.iterdir())}
    assert modes == {"data": 0o700, "recentd.db": 0o600, "recentd.db-wal": 0o600, "recentd.db-shm": 0o600}


def test_commits_are_synced_to_a_write_ahead_log(opener):
    with opener()._database.write() as session:
        settings = [session.execute(f"PRAGMA {name}")[0][0] for name in ("journal_mode", "synchronous", "fullfsync")]
    assert settings == ["wal", 2, 1]


def overwrite(path, at, size):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(b"\xa5" * size)


@pytest.mark.parametrize(
    ("harm", "verdict"),
    [
        (lambda path: overwrite(path, 0, 100), "is damaged"),
        (lambda path: overwrite(path, path.stat().st_size // 2, 8192), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8192]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: run_sql(path, "DROP TABLE memos"), "is damaged"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "was written by a newer recentd"),
        (lambda path: (path.unlink(), run_sql(path, "CREATE TABLE theirs (x)")), "is not a recentd database"),
    ],
)
def test_a_damaged_newer_or_foreign_database_is_refused_by_name_and_untouched(opener, database, harm, verdict):
    store = opener()
    create(store, count=3000)
    store.close()
    harm(database)
    before = database.read_bytes()
    with pytest.raises(CannotOpen, match=f"{database} {verdict}"):
        opener()
    assert (list(database.parent.iterdir()), database.read_bytes()) == ([database], before)


def test_a_newer_database_that_was_killed_keeps_its_log(opener, database, tmp_path):
    opener()
    run_sql(database, "PRAGMA user_version = 99")
    killed = shutil.copytree(database.parent, tmp_path / "killed")
    files = [killed / "recentd.db", killed / "recentd.db-wal"]
    before = [file.read_bytes() for file in files]
    with pytest.raises(CannotOpen, match="newer"):
        opener(folder="killed")
    assert [file.read_bytes() for file in files] == before

    files[0].unlink()
    with pytest.raises(CannotOpen, match=r"missing but recentd\.db-wal is there"):
        opener(folder="killed")


def test_a_job_left_running_reads_as_interrupted_and_is_caught_up(opener):
    store = opener()
    head = create(store)
    commit(store, JobNote(head.id, job(1)))
    store.close()
    store = opener()
    assert (store.jobs(head.id, 9), store.backlog()) == ([job(1, "interrupted")], ["c"])
    assert commit(store, JobNote(head.id, job(2))) is Lease.GRANTED


@pytest.mark.parametrize(
    "between", ["nothing", "checkpoints", "a restart", "a kill", "a kill and a query", "a restore"]
)
def test_erasing_leaves_no_trace_even_of_rows_that_sqlite_had_moved(opener, database, tmp_path, monkeypatch, between):
    monkeypatch.setattr(backend, "_SCRUB_STEP_BYTES", MIB // 4)
    if between == "checkpoints":
        monkeypatch.setattr(backend, "_WAL_BYTES", MIB)
    store = opener()
    heads = interleave(store)
    if between == "a restart":
        store.close()
        store = opener()
    elif between in ("a kill", "a kill and a query", "a restore"):
        copy = tmp_path / "copy"
        if between != "a restore":
            shutil.copytree(database.parent, copy)
        else:
            copy.mkdir()
            backup(database, copy / database.name)
        if between == "a kill and a query":
            run_elsewhere(copy / database.name, "SELECT * FROM ids")
        store, database = opener(folder="copy"), copy / database.name
    erase_half_and_look(store, heads, database)


@pytest.mark.parametrize("mode", ["PASSIVE", "TRUNCATE"])
def test_erasing_leaves_no_trace_after_another_programs_checkpoint(opener, database, mode):
    store = opener()
    commit(store, Erase(create(store)))
    scrub(store)
    heads = interleave(store)
    run_elsewhere(database, f"PRAGMA wal_checkpoint({mode})")
    erase_half_and_look(store, heads, database)


def test_the_next_start_finishes_an_erasure_that_a_kill_cut_short(opener, database, tmp_path):
    store = opener()
    store.commit([Erase(head) for head in interleave(store)[::2]])
    copy = shutil.copytree(database.parent, tmp_path / "copy")
    run_elsewhere(copy / database.name, "SELECT * FROM ids")
    scrub(opener(folder="copy"))
    left = on_disk(copy)
    assert [number for number in range(60) if b"TEXT%02d" % number in left] == list(range(1, 60, 2))


def test_another_program_that_reads_the_database_leaves_the_log_alone(opener, database):
    store = opener()
    commit(store, Erase(create(store)))
    run_elsewhere(database, "SELECT * FROM ids")
    assert database.with_name("recentd.db-wal").exists()


def test_the_log_stays_bounded_beside_busy_readers(opener, database, monkeypatch):
    monkeypatch.setattr(backend, "_WAL_BYTES", MIB)
    monkeypatch.setattr(backend, "_SHORT_WAIT_SECONDS", 5)
    store = opener()

    def write(head):
        for seq in range(4, 64):
            head = commit(store, change(head, seq, entries=[entry(seq, "x" * 200_000)]))
            assert database.with_name("recentd.db-wal").stat().st_size < 2 * MIB

    def read():
        while not writing.done():
            assert store.entries(head.id, 1, 3, max_bytes=MIB) == entries(1, 3)
            time.sleep(0)

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write, head := create(store))
        for future in [pool.submit(read), pool.submit(read), writing]:
            future.result()


def start_copying(store):
    head = commit(store, change(create(store), 4, entries=[entry(4, "x" * (backend._WAL_BYTES // 2))]))
    return commit(store, change(head, 5, entries=[entry(5)]))


def test_commits_go_on_while_the_log_is_copied(opener, database, monkeypatch):
    copying, may_finish, copy = threading.Event(), threading.Event(), Copier._copy

    def held_copy(copier):
        copy(copier)
        copying.set()
        may_finish.wait()

    monkeypatch.setattr(Copier, "_copy", held_copy)
    store = opener()
    commit(store, Erase(create(store)))
    scrub(store)
    try:
        head = start_copying(store)
        assert copying.wait(30)
        assert commit(store, change(head, 6, entries=[entry(6)]))
    finally:
        may_finish.set()
    heads = interleave(store)
    assert store._database._unscrubbed_from is None  # or the next erasure would go through the whole file
    assert commit(store, Erase(store.head(head.name)))
    erase_half_and_look(store, heads, database)


def test_an_idle_store_blocks_no_other_programs_checkpoint(opener, database):
    start_copying(opener())
    run_elsewhere(database, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert database.with_name("recentd.db-wal").stat().st_size == 0


def lose_the_copied_pages(folder):
    """Runs in a process of its own, on a disk that fails as the kernel writes the pages back."""
    store = open_store(Path(folder), None)
    size, committed = (Path(folder) / "recentd.db").stat().st_size, threading.Event()

    def fsync(file):
        committed.wait()
        os.pwrite(file, bytes(os.fstat(file).st_size - size), size)
        raise OSError(errno.EIO, "Input/output error")

    os.fsync = fsync
    start_copying(store)
    committed.set()
    store.close()


def test_a_failed_sync_of_the_database_ends_the_process_and_loses_nothing(opener, database):
    code = f"import sys, {__name__} as tests; tests.lose_the_copied_pages(sys.argv[1])"
    root = Path(__file__).parents[3]
    ended = subprocess.run([sys.executable, "-c", code, database.parent], cwd=root, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "cannot sync the database\n")
    store = opener()
    assert history(store, store.head("c"))[3:] == [entry(4, "x" * (backend._WAL_BYTES // 2)), entry(5)]
    assert run_sql(database, "PRAGMA integrity_check") == [("ok",)]


def test_a_backup_taken_during_writes_is_one_moment_of_the_store(opener, database, tmp_path):
    store = opener()
    heads = [create(store, name, 1000) for name in "ab"]

    def write(heads):
        for seq in range(1001, 1100):
            heads = store.commit([change(head, seq, entries=[entry(seq)]) for head in heads])

    copy = tmp_path / "restored/recentd.db"
    copy.parent.mkdir()
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write, heads)
        backup(database, copy)
        writing.result()
    assert (list(copy.parent.iterdir()), stat.S_IMODE(copy.stat().st_mode)) == ([copy], 0o600)
    restored = opener(folder="restored")
    assert history(restored, heads[0]) == history(restored, heads[1]) == entries(1, restored.load("a").last)


def test_a_backup_overwrites_nothing_and_needs_a_database(opener, database, tmp_path):
    with pytest.raises(CannotOpen, match="no database"):
        backup(database, tmp_path / "copy")
    opener()
    with pytest.raises(FileExistsError):
        backup(database, database)
