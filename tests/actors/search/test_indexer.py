import pytest
import trio

from recentd.actors.runtime import clock
from recentd.actors.search import indexer as indexing
from recentd.actors.search.indexer import Indexer
from recentd.storage.changes import Erase
from tests.support.stored_chat import Chat, small_talk, user
from tests.support.writes import commit


@pytest.fixture
def backlog(store):
    return Chat(store, [*small_talk(700), user("zebra"), *small_talk(100)])


@pytest.fixture
async def busy(store, writer, backlog, nursery):
    """An indexer that has just written the first of several batches, on a daemon that is never quiet."""
    backlog.append(small_talk(1_600))
    writer.idle_seconds, writer.seconds = 0.0, 1.0
    indexer = Indexer(store, writer)
    nursery.start_soon(indexer.run)
    indexer.note(backlog.head, backlog.last)
    await trio.sleep(indexing.REST_SECONDS + 1.5)
    assert len(writer.writes) == 1
    return indexer


async def test_a_busy_daemon_indexes_for_a_fifth_of_the_time(busy, writer, backlog, autojump_clock):
    await trio.sleep(20)
    assert len(writer.writes) == 5
    await trio.sleep(100)
    assert backlog.indexed > backlog.last - 100


async def test_a_saturated_daemon_indexes_more_slowly(busy, writer, backlog, autojump_clock, monkeypatch):
    used, began = clock.cpu_seconds(), trio.current_time() - 0.5  # the first rest is that far along
    monkeypatch.setattr(clock, "cpu_seconds", lambda: used + trio.current_time() - began)
    await trio.sleep(20)
    assert len(writer.writes) == 2
    await trio.sleep(200)
    assert backlog.indexed > backlog.last - 100


async def test_a_busy_daemon_leaves_small_growth_to_a_full_pass(store, writer, backlog, nursery, autojump_clock):
    writer.idle_seconds = 0.0
    indexer = Indexer(store, writer)
    nursery.start_soon(indexer.run)
    other = Chat(store, small_talk(200), "other")
    await trio.sleep(5)
    for chat in backlog, backlog, other:
        indexer.note(chat.head, chat.last, indexing.DUE_BYTES / 2)
    await trio.sleep(5)
    assert (backlog.indexed > 790, other.indexed) == (True, 0)
    await trio.sleep(indexing.FULL_PASS_SECONDS)
    assert other.indexed > 190


async def test_the_rests_end_when_the_daemon_is_quiet(busy, writer, backlog, autojump_clock):
    writer.idle_seconds = 1.0
    await trio.sleep(12)
    assert backlog.indexed > backlog.last - 100


async def test_a_search_does_not_wait_for_the_rests(busy, writer, backlog, autojump_clock):
    began = trio.current_time()
    assert [hit.seq for hit in await busy.search(backlog.head, backlog.last, "zebra", 10)] == [701]
    assert trio.current_time() - began == pytest.approx(len(writer.writes) - 1)


@pytest.mark.parametrize(("most_bytes", "waits"), [(1_000_000, False), (200_000, True)])
async def test_recall_hurries_the_index(busy, backlog, autojump_clock, monkeypatch, most_bytes, waits):
    async def recalled():
        found = await busy.recall(backlog.head, backlog.last, None, "zebra", backlog.last + 1, 1_000)
        return {each.entry.seq for each in found if b"zebra" in each.entry.message}

    monkeypatch.setattr(indexing, "MAX_RECALL_BACKLOG_BYTES", most_bytes)
    backlog.append([user("another zebra")])
    began = trio.current_time()
    assert (await recalled(), trio.current_time() > began) == ({701, 2402}, waits)
    await trio.sleep(12)
    assert await recalled() == {701, 2402}


async def test_the_background_sweeps_up_after_a_delete(store, writer, backlog, nursery, autojump_clock):
    writer.idle_seconds = 0.0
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
