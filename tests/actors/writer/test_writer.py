"""The writer on a real store: what one caller's trouble does to the others."""

import math
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest
import trio
from msgspec.structs import replace

from recentd.actors.runtime.events import Monitor
from recentd.actors.writer import scrubber
from recentd.actors.writer.actor import Writer
from recentd.protocol.errors import StorageFailed
from recentd.protocol.policy import Policy
from recentd.protocol.replies import Usage
from recentd.storage.changes import Erase, JobNote
from recentd.storage.recent_files import RecentFiles
from recentd.storage.records import Head
from tests.storage.sqlite.test_database import on_disk
from tests.support.writes import change, create, entries, entry, history, job


def start_writer(store, nursery):
    writer = Writer(store, Mock(RecentFiles), Policy(), Monitor())
    nursery.start_soon(writer.run)
    return writer


async def test_a_bad_write_fails_only_itself(store):
    heads = [create(store, f"c{number}") for number in range(6)]
    bad_job = replace(job(1, "failed"), usage=Usage(2**64))
    writes = [change(head, 4, entries=[entry(4)]) for head in heads]
    writes[1].job = bad_job
    writes[3].entries = [replace(entry(4), tokens=2**63)]
    writes[4].entries = [entry(3)]
    failed = set()

    async def send(number):
        try:
            await writer.commit(writes[number])
        except StorageFailed:
            failed.add(number)

    async with trio.open_nursery() as nursery:
        async with trio.open_nursery() as callers:
            writer = start_writer(store, nursery)
            for number, head in enumerate(heads):
                writer.note(number, JobNote(head.id, bad_job if number == 2 else job(1, "failed")))
                callers.start_soon(send, number)
        writer.stop()
    assert failed == {1, 3, 4}
    assert [history(store, head) for head in heads] == [entries(1, last) for last in (4, 3, 4, 3, 3, 4)]
    assert [len(store.jobs(head.id, 9)) for head in heads] == [1, 1, 0, 1, 1, 1]


@pytest.mark.parametrize("patience", [math.inf, 0])
async def test_only_the_deleting_caller_waits_for_a_reader(opener, tmp_path, monkeypatch, patience):
    monkeypatch.setattr(scrubber, "WAIT_SECONDS", patience)
    monkeypatch.setattr(scrubber, "_RETRY_SECONDS", 0.01)
    store, deleted = opener(), trio.Event()
    head = create(store, count=1, entries=[entry(1, "private")])

    async def delete():
        await writer.commit(Erase(head))
        deleted.set()

    async with trio.open_nursery() as nursery:
        writer = start_writer(store, nursery)
        with closing(sqlite3.connect(tmp_path / "data/recentd.db", isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM messages").fetchall()
            nursery.start_soon(delete)
            for number in range(5):
                assert await writer.commit(change(Head(f"other{number}"), 0))
            assert store.head("c") is None
            if patience:
                assert not deleted.is_set()
            else:
                await deleted.wait()
            assert b"private" in on_disk(tmp_path / "data")
        await deleted.wait()
        while not patience and store._database._scrub_due:
            await trio.lowlevel.checkpoint()
        assert b"private" not in on_disk(tmp_path / "data")
        writer.stop()
