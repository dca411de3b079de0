import pytest
import trio

from recentd.actors.search.indexer import Indexer
from recentd.storage.changes import Erase
from tests.support.stored_chat import Chat, small_talk, user
from tests.support.writes import commit


@pytest.fixture
def backlog(store):
    return Chat(store, [*small_talk(700), user("zebra"), *small_talk(100)])


async def test_the_background_waits_for_a_quiet_writer(store, writer, backlog, nursery, autojump_clock):
    indexer = Indexer(store, writer)
    nursery.start_soon(indexer.run)
    writer.idle_seconds = 0.0
    indexer.note(backlog.head, backlog.last)
    await trio.sleep(30)
    assert writer.writes == []
    writer.idle_seconds = 1.0
    await trio.sleep(5)
    assert backlog.indexed > 790


async def test_the_background_sweeps_up_after_a_delete(store, writer, backlog, nursery, autojump_clock):
    nursery.start_soon(Indexer(store, writer).run)
    await trio.sleep(5)
    commit(store, Erase(backlog.index().head))
    assert store.index_needs_sweep()
    await trio.sleep(120)
    assert not store.index_needs_sweep()


async def test_a_search_sees_everything_when_the_disk_is_full(store, writer, backlog):
    writer.disk_full = True
    hits = await Indexer(store, writer).search(backlog.head, backlog.last, "zebra", 10)
    assert ([hit.seq for hit in hits], backlog.indexed) == ([701], 0)


async def test_simultaneous_searches_index_a_backlog_once(store, writer, backlog):
    indexer = Indexer(store, writer)
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(indexer.search, backlog.head, backlog.last, "zebra", 10)
    assert sum(len(batch.rows) for batch in writer.writes) == backlog.indexed > 790
