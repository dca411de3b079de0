"""Search and recall, and the background task that keeps the index close behind the messages."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import trio

from recentd.actors.compaction.quoting import clip_marker
from recentd.actors.runtime import threads
from recentd.actors.runtime.events import log
from recentd.actors.search.embedder import Embedder
from recentd.actors.writer.actor import Writer
from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.protocol.replies import Hit
from recentd.storage.changes import IndexBatch, IndexSweep, OwnerIndexBatch
from recentd.storage.records import Head
from recentd.storage.search import searcher
from recentd.storage.search.batches import ends_a_message, index_batches, owner_batches
from recentd.storage.search.corpus import Corpus
from recentd.storage.search.query import Query, parse_query
from recentd.storage.search.ranking import Scores, named_speakers
from recentd.storage.search.records import Member
from recentd.storage.search.searcher import Found
from recentd.storage.sql.schema import owner_column
from recentd.storage.store import Store

Batches = Iterator[IndexBatch | OwnerIndexBatch]

QUIET_SECONDS = 0.1  # background work waits until no conversation has changed for this long
REST_SECONDS = 1.0
SWEEP_SECONDS = 60.0
ATTEMPTS = 3


class Indexer:
    """The index only makes searches quick: whatever it lacks, a search reads from the messages themselves."""

    def __init__(self, store: Store, writer: Writer, embedder: Embedder | None = None) -> None:
        self._store = store
        self._writer = writer
        self._embedder = embedder
        self._behind: dict[int, int] = {}  # conversation: its last seq
        self._locks: WeakValueDictionary[int | bytes, trio.Lock] = WeakValueDictionary()  # by conversation or owner

    def note(self, head: Head, last: int) -> None:
        """Call after every change to the messages."""
        self._behind[head.id] = last
        if self._embedder:
            self._embedder.note(head.id)

    async def search(self, head: Head, last: int, query: str, limit: int) -> list[Hit]:
        prepared = await self._prepare(Member(head.id, head.name, last), None, query, threads.search)
        return await threads.search(partial(searcher.search, *prepared, limit))

    async def search_owner(self, owner: str, query: str, limit: int) -> list[Hit]:
        prepared = await self._prepare(Member(0, "", 0), owner, query, threads.search)
        return await threads.search(partial(searcher.search, *prepared, limit))

    async def recall(
        self, head: Head, last: int, owner: str | None, query: str, before: int, max_tokens: int
    ) -> list[Found]:
        prepared = await self._prepare(Member(head.id, head.name, last), owner, query, threads.read)
        return await threads.read(partial(searcher.recall, *prepared, head.id, before, max_tokens, clip_marker))

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            if self._embedder:
                nursery.start_soon(self._embedder.run)
            await self._index_in_background()

    async def _index_in_background(self) -> None:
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
        """A conversation that has an owner gets an index of its own only when it is searched by itself."""
        if not (conversations := list(self._behind)):
            return
        await self._until_quiet()
        owners = await threads.read(partial(self._store.owners, conversations))
        groups: dict[int | bytes, list[int]] = {}
        for conversation in conversations:
            groups.setdefault(owners.get(conversation, conversation), []).append(conversation)
        for subject, group in groups.items():
            await self._until_quiet()
            lasts = {conversation: self._behind.pop(conversation) for conversation in group}
            if not await self._catch_up(subject, lasts[group[0]], give_way=True):
                for conversation, last in lasts.items():
                    self._behind.setdefault(conversation, last)

    async def _sweep(self) -> None:
        while await threads.read(self._store.index_needs_sweep):
            await self._until_quiet()
            await self._writer.commit(IndexSweep())

    async def _until_quiet(self) -> None:
        while self._writer.idle_seconds < QUIET_SECONDS:  # noqa: ASYNC110 (an event would cost every append)
            await trio.sleep(QUIET_SECONDS)

    async def _prepare(
        self, asking: Member, owner: str | None, text: str, in_thread: Callable[[Callable[[], Any]], Awaitable[Any]]
    ) -> tuple[Corpus, Query, Scores]:
        """Indexes any backlog, and reads all that the ranking needs."""
        key = owner_column(owner) if owner else None
        query: Query = await threads.compute(len(text), partial(parse_query, text))

        def look_up(*, even_if_behind: bool) -> Corpus | None:
            if key:
                corpus = Corpus.of_owner(self._store, key, query.terms, asking.id)
                backlog: Batches = owner_batches(corpus)
            else:
                corpus = Corpus.of_conversation(self._store, asking, query.terms)
                backlog = self._batches(asking.id, asking.last)
            if not even_if_behind and next(backlog, None):
                return None
            corpus.read_unindexed(query.terms)
            return corpus

        if not (corpus := await in_thread(partial(look_up, even_if_behind=False))):
            subject = key or asking.id
            with contextlib.suppress(StorageFailed, Unavailable):
                for _ in range(ATTEMPTS):
                    if await self._catch_up(subject, asking.last, give_way=False):
                        break
            corpus = await in_thread(partial(look_up, even_if_behind=True))
        if not self._embedder:
            return corpus, query, {}
        if asking.id:
            self._embedder.note(asking.id)  # another daemon may have written it, and stopped
        return corpus, query, await self._embedder.similarity(corpus, text, named_speakers(query, corpus.postings))

    def _batches(self, subject: int | bytes, last: int) -> Batches:
        """For a conversation or an owner. Nothing is read until the first is asked for."""
        if isinstance(subject, int):
            yield from index_batches(self._store, subject, last)
        else:
            yield from owner_batches(Corpus.of_owner(self._store, subject, ()))

    async def _catch_up(self, subject: int | bytes, last: int, *, give_way: bool) -> bool:
        """False if it stopped early: a conversation was edited meanwhile, or it gave way to other writes."""
        async with self._locks.setdefault(subject, trio.Lock()):
            batches = self._batches(subject, last)
            while batch := await threads.search(lambda: next(batches, None)):
                if not await self._writer.commit(batch):
                    return False
                if give_way and self._writer.idle_seconds < QUIET_SECONDS and ends_a_message(batch):
                    return False
        return True
