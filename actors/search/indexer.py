"""Search and recall, and the background task that keeps the index close behind the messages."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial
from weakref import WeakValueDictionary

import trio

from recentd.actors.compaction.quoting import clip_marker
from recentd.actors.runtime import clock, threads
from recentd.actors.runtime.events import log
from recentd.actors.search.embedder import Embedder
from recentd.actors.writer.actor import Writer
from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.protocol.limits import MIB
from recentd.protocol.replies import Hit
from recentd.storage.changes import IndexBatch, IndexSweep, OwnerIndexBatch
from recentd.storage.records import Head
from recentd.storage.search import searcher
from recentd.storage.search.batches import index_batches, owner_batches
from recentd.storage.search.corpus import Corpus
from recentd.storage.search.found import Found
from recentd.storage.search.query import Query, parse_query
from recentd.storage.search.ranking import Scores, named_speakers
from recentd.storage.search.records import Member
from recentd.storage.sql.schema import owner_column
from recentd.storage.store import Store

Batches = Iterator[IndexBatch | OwnerIndexBatch]
Subject = int | bytes  # what an index covers: a conversation's id, or an owner's key

BUSY_SHARE = 0.2  # of the time, at most, goes to background indexing while conversations keep changing
SATURATED_SHARE = 0.05  # the same, while the daemon uses more than SATURATED_CPU of a core, and so turns queue
SATURATED_CPU = 0.85
QUIET_SECONDS = 0.1  # once none has changed for this long, it runs without rests
REST_SECONDS = 1.0  # between passes over the conversations that have changed
MAX_REST_SECONDS = 10.0  # after one batch, which may have waited for a database that was down
DUE_BYTES = 16 * 1024  # on a busy daemon, a conversation that has grown by less waits for a full pass
FULL_PASS_SECONDS = 60.0
SMALL_BACKLOG_BYTES = 64 * 1024  # a query reads this much in a few milliseconds, and so leaves it to the background
MAX_RECALL_BACKLOG_BYTES = 8 * MIB  # a turn waits for the index only if it lacks more than this
ATTEMPTS = 3


class Indexer:
    """The index only makes searches quick: whatever it lacks, a search reads from the messages themselves."""

    def __init__(self, store: Store, writer: Writer, embedder: Embedder | None = None) -> None:
        self._store = store
        self._writer = writer
        self._embedder = embedder
        self._behind: dict[int, int] = {}  # conversation: its last seq
        self._grown: dict[int, float] = {}  # by how many bytes, for each of those
        self._due: dict[int, None] = {}  # those that have grown by DUE_BYTES
        self._urgent: dict[Subject, int] = {}  # large backlogs that a turn has met, each with its last seq
        self._has_urgent = trio.Event()
        self._locks: WeakValueDictionary[Subject, trio.Lock] = WeakValueDictionary()
        self._resting = trio.CancelScope()

    def note(self, head: Head, last: int, added_bytes: float = math.inf) -> None:
        """Call after every change to the messages. Give `added_bytes` only if the change did nothing but add."""
        self._behind[head.id] = last
        self._grown[head.id] = grown = self._grown.get(head.id, 0) + added_bytes
        if grown >= DUE_BYTES:
            self._due[head.id] = None
        if self._embedder:
            self._embedder.note(head.id)

    async def search(self, head: Head, last: int, query: str, limit: int) -> list[Hit]:
        return await self._search(Member(head.id, head.name, last), None, query, limit)

    async def search_owner(self, owner: str, query: str, limit: int) -> list[Hit]:
        return await self._search(Member(0, "", 0), owner_column(owner), query, limit)

    async def recall(
        self, head: Head, last: int, owner: str | None, text: str, before: int, max_tokens: int
    ) -> list[Found]:
        """A turn is waiting, so this reads a backlog as it is, and indexes only a very large one first."""
        asking, key = Member(head.id, head.name, last), owner_column(owner) if owner else None
        query = await threads.compute(len(text), partial(parse_query, text))
        corpus, backlog = await threads.read(partial(self._look_up, asking, key, query.terms, MAX_RECALL_BACKLOG_BYTES))
        if backlog > MAX_RECALL_BACKLOG_BYTES:
            corpus = await self._index_and_look_up(asking, key, query.terms)
        elif backlog > SMALL_BACKLOG_BYTES:
            self._urgent[key or head.id] = last
            self._has_urgent.set()
        similarity = await self._similarity(asking, corpus, query)
        return await threads.read(
            partial(searcher.recall, corpus, query, similarity, head.id, before, max_tokens, clip_marker)
        )

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            if self._embedder:
                nursery.start_soon(self._embedder.run)
            nursery.start_soon(self._index_urgent)
            await self._index_in_background()

    async def _search(self, asking: Member, owner: bytes | None, text: str, limit: int) -> list[Hit]:
        """It covers every message, so it indexes a large backlog first."""
        query = await threads.compute(len(text), partial(parse_query, text))
        corpus, backlog = await threads.search(partial(self._look_up, asking, owner, query.terms, SMALL_BACKLOG_BYTES))
        if backlog > SMALL_BACKLOG_BYTES:
            corpus = await self._index_and_look_up(asking, owner, query.terms)
        similarity = await self._similarity(asking, corpus, query)
        return await threads.search(partial(searcher.search, corpus, query, similarity, limit))

    async def _index_and_look_up(self, asking: Member, owner: bytes | None, terms: Sequence[str]) -> Corpus:
        with contextlib.suppress(StorageFailed, Unavailable):
            for _ in range(ATTEMPTS):
                if await self._catch_up(owner or asking.id, asking.last):
                    break
        corpus, _ = await threads.search(partial(self._look_up, asking, owner, terms, math.inf))
        return corpus

    def _look_up(self, asking: Member, owner: bytes | None, terms: Sequence[str], most: float) -> tuple[Corpus, int]:
        """Also returns how many bytes the index lacked. If that is over `most`, the corpus is incomplete."""
        if owner:
            corpus = Corpus.of_owner(self._store, owner, terms, asking.id)
        else:
            corpus = Corpus.of_conversation(self._store, asking, terms)
        return corpus, corpus.read_unindexed(terms, most)

    async def _similarity(self, asking: Member, corpus: Corpus, query: Query) -> Scores:
        if not self._embedder:
            return {}
        if asking.id:
            self._embedder.note(asking.id)  # another daemon may have written it, and stopped
        return await self._embedder.similarity(corpus, query.text, named_speakers(query, corpus.postings))

    async def _index_urgent(self) -> None:
        while True:
            await self._has_urgent.wait()
            self._has_urgent = trio.Event()
            for subject in list(self._urgent):
                with _surviving_errors():
                    await self._catch_up(subject, self._urgent.pop(subject))

    async def _index_in_background(self) -> None:
        full_pass_at, swept = trio.current_time(), False
        while True:
            await trio.sleep(REST_SECONDS)
            full = trio.current_time() >= full_pass_at
            with _surviving_errors():
                await self._index_behind(list(self._behind if full or self._quiet else self._due))
                if full:
                    full_pass_at = trio.current_time() + FULL_PASS_SECONDS
                if full or not swept:
                    swept = await self._sweep()

    async def _index_behind(self, conversations: list[int]) -> None:
        """A conversation that has an owner gets an index of its own only when it is searched by itself."""
        if not conversations:
            return
        owners = await threads.read(partial(self._store.owners, conversations))
        groups: dict[Subject, list[int]] = {}
        for conversation in conversations:
            groups.setdefault(owners.get(conversation, conversation), []).append(conversation)
        for subject, group in groups.items():
            lasts = {conversation: self._behind.pop(conversation) for conversation in group}
            for conversation in group:
                self._grown.pop(conversation, None)
                self._due.pop(conversation, None)
            if not await self._catch_up(subject, lasts[group[0]], background=True):
                for conversation, last in lasts.items():
                    self._behind.setdefault(conversation, last)
                self._due |= dict.fromkeys(group)

    async def _sweep(self) -> bool:
        """Whether it finished. After REST_SECONDS it makes way for a pass of indexing."""
        end = trio.current_time() + REST_SECONDS
        while (began := trio.current_time()) < end:
            if not await threads.read(self._store.index_needs_sweep):
                return True
            await self._writer.commit(IndexSweep())
            await self._rest(began)
        return False

    async def _catch_up(self, subject: Subject, last: int, *, background: bool = False) -> bool:
        """False if it stopped early, because a conversation was edited or another daemon indexed it meanwhile."""
        lock = self._locks.setdefault(subject, trio.Lock())
        if lock.locked() and not background:
            self._resting.cancel()  # the background task may hold the lock, and must now finish at full speed
        async with lock:
            batches = self._batches(subject, last)
            while True:
                began = trio.current_time()
                batch = await threads.search(lambda: next(batches, None))
                committed = await self._writer.commit(batch) if batch else False
                if background and not lock.statistics().tasks_waiting:
                    await self._rest(began)
                if not committed:
                    return batch is None

    def _batches(self, subject: Subject, last: int) -> Batches:
        """Nothing is read until the first is asked for."""
        if isinstance(subject, int):
            yield from index_batches(self._store, subject, last)
        else:
            yield from owner_batches(Corpus.of_owner(self._store, subject, ()))

    async def _rest(self, began: float) -> None:
        """Keeps the work that `began` then within its share of the time."""
        worked = trio.current_time() - began
        usual, longest = (worked / share - worked for share in (BUSY_SHARE, SATURATED_SHARE))
        with trio.move_on_after(min(longest, MAX_REST_SECONDS)) as self._resting:
            while not self._quiet:
                cpu_before = clock.cpu_seconds()
                await self._sleep_until_quiet(usual)
                if clock.cpu_seconds() - cpu_before <= SATURATED_CPU * usual:
                    break

    async def _sleep_until_quiet(self, most_seconds: float) -> None:
        with trio.move_on_after(most_seconds):
            while not self._quiet:  # noqa: ASYNC110 (an event would cost every append)
                await trio.sleep(QUIET_SECONDS)

    @property
    def _quiet(self) -> bool:
        return self._writer.idle_seconds >= QUIET_SECONDS


@contextlib.contextmanager
def _surviving_errors() -> Iterator[None]:
    try:
        yield
    except (StorageFailed, Unavailable):
        pass  # the writer reports these, and the next search makes up for what was dropped
    except Exception:
        log.exception("background indexing failed")
