"""Search and recall, and the background task that keeps the index close behind the messages."""

import contextlib
from collections.abc import Iterator
from functools import partial
from weakref import WeakValueDictionary

import trio

from recentd.actors.compaction.quoting import clip_marker
from recentd.actors.runtime import threads
from recentd.actors.runtime.events import log
from recentd.actors.writer.actor import Writer
from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.protocol.replies import Hit
from recentd.storage.changes import IndexBatch, IndexSweep
from recentd.storage.records import Entry, Head
from recentd.storage.search import searcher
from recentd.storage.store import Store

QUIET_SECONDS = 0.1  # background work waits until no conversation has changed for this long
REST_SECONDS = 1.0
SWEEP_SECONDS = 60.0
ATTEMPTS = 3


class Indexer:
    """The index only makes searches quick: whatever it lacks, a search reads from the messages themselves."""

    def __init__(self, store: Store, writer: Writer) -> None:
        self._store = store
        self._writer = writer
        self._behind: dict[int, int] = {}  # conversation: its last seq
        self._locks: WeakValueDictionary[int, trio.Lock] = WeakValueDictionary()

    def note(self, head: Head, last: int) -> None:
        """Call after every append."""
        self._behind[head.id] = last

    async def search(self, head: Head, last: int, query: str, limit: int) -> list[Hit]:
        await self._prepare(head.id, last)
        return await threads.search(partial(searcher.search, self._store, head.id, last, query, limit))

    async def search_owner(self, owner: str, query: str, limit: int) -> list[Hit]:
        raise Unavailable("this daemon cannot search by owner yet")

    async def recall(self, head: Head, last: int, query: str, before: int, max_tokens: int) -> list[Entry]:
        await self._prepare(head.id, last)
        work = partial(searcher.recall, self._store, head.id, last, query, before, max_tokens, clip_marker)
        return await threads.read(work)

    async def run(self) -> None:
        sweep_at = trio.current_time()
        while True:
            await trio.sleep(REST_SECONDS)
            try:
                await self._index_behind()
                if trio.current_time() >= sweep_at:
                    sweep_at = trio.current_time() + SWEEP_SECONDS
                    await self._sweep()
            except (StorageFailed, Unavailable):
                pass  # the writer reports these, and the next search makes up for what was dropped
            except Exception:
                log.exception("background indexing failed")

    async def _index_behind(self) -> None:
        for conversation in list(self._behind):
            await self._until_quiet()
            last = self._behind.pop(conversation)
            if not await self._catch_up(conversation, last, give_way=True):
                self._behind.setdefault(conversation, last)

    async def _sweep(self) -> None:
        while await threads.read(self._store.index_needs_sweep):
            await self._until_quiet()
            await self._writer.commit(IndexSweep())

    async def _until_quiet(self) -> None:
        while self._writer.idle_seconds < QUIET_SECONDS:  # noqa: ASYNC110 (an event would cost every append)
            await trio.sleep(QUIET_SECONDS)

    async def _prepare(self, conversation: int, last: int) -> None:
        with contextlib.suppress(StorageFailed, Unavailable):
            for _ in range(ATTEMPTS):
                if await self._catch_up(conversation, last, give_way=False):
                    return

    async def _catch_up(self, conversation: int, last: int, *, give_way: bool) -> bool:
        """False if it stopped early: the conversation was edited meanwhile, or it gave way to other writes."""
        async with self._locks.setdefault(conversation, trio.Lock()):
            batches: Iterator[IndexBatch] = searcher.index_batches(self._store, conversation, last)
            while batch := await threads.search(lambda: next(batches, None)):
                if not await self._writer.commit(batch):
                    return False
                if give_way and self._writer.idle_seconds < QUIET_SECONDS and searcher.ends_a_message(batch):
                    return False
        return True
