"""A conversation's state, which only this class changes: first on disk, then in memory. What is stored always fits."""

import contextlib
import math
import secrets
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypedDict, TypeVar, Unpack

import attrs
from msgspec.structs import replace

from recentd.actors.compaction import plan, savings
from recentd.actors.compaction.recalled_context import RecalledContext
from recentd.actors.compaction.tokens import REQUEST_FRAMING
from recentd.actors.compaction.window import Window
from recentd.actors.conversation.loading import (
    VersionConflict,
    entries_of,
    load_window,
    rebuilt,
    regained_room,
    truncated,
)
from recentd.actors.conversation.past import past_recall, replaced_parts
from recentd.actors.conversation.services import Services
from recentd.actors.runtime import clock, threads
from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.protocol.replies import JobRecord, Usage
from recentd.storage.changes import Change, Check, Erase, Rewrite, Write
from recentd.storage.past import Past
from recentd.storage.records import ConversationBackoff, Entry, Head, Memo, Receipt, Settings, Tally

T = TypeVar("T")


class Edits(TypedDict, total=False):
    """What a commit stores beside the window. `Change` explains each field."""

    truncate: int | None
    displace: bool
    replaced: tuple[Entry, ...]
    amended: tuple[Entry, ...]
    displaced: tuple[Entry, ...]
    entries: list[Entry]
    receipts: Sequence[Receipt]
    prefix_hashes: Sequence[bytes]
    rewrite: Rewrite
    memo: Memo
    job: JobRecord


@attrs.frozen
class Served:
    """The last context that this actor served."""

    tokens: int  # by our count
    prefix_version: tuple[int, int]  # the window's, then


def new_generation() -> int:
    # Random, so that it is never reused: not after a delete, nor by another daemon.
    return secrets.randbits(63)


def _wanted_job(window: Window) -> plan.JobPlan | None:
    """A gateway's client may change all that follows the last reply, so a memo stops short of that."""
    wanted = plan.wanted_job(window)
    if wanted and window.settings.via_gateway and 0 < (reply := window.last_reply) < wanted.through:
        return replace(wanted, through=reply) if reply > window.covered else None
    return wanted


class ConversationState:
    def __init__(self, name: str, services: Services, restore_backoff: Callable[[ConversationBackoff], None]) -> None:
        self._services = services
        self._restore_backoff = restore_backoff
        self._head = Head(name)
        self._window = self._saved = Window(services.default_policy, Settings(new_generation()))
        self._wanted: plan.JobPlan | None = None
        self._served: Served | None = None
        self._tally = Tally()
        self._unserved = False  # no context has been served with the present last message
        self._updated = 0.0
        self._loaded = self._in_doubt = self._in_use = self._backlog = self._changed = self._new_gap = False

    @property
    def head(self) -> Head:
        return self._head

    @property
    def window(self) -> Window:
        return self._window

    @property
    def exists(self) -> bool:
        return self._head.id != 0

    @property
    def loaded(self) -> bool:
        return self._loaded

    @property
    def in_doubt(self) -> bool:
        """Whether a write has failed, and may have taken effect all the same."""
        return self._in_doubt

    @property
    def in_use(self) -> bool:
        """False after `close`, which suspends summaries until the next use."""
        return self._in_use

    @property
    def backlog(self) -> bool:
        """The stored flag by which a daemon finds, after a restart, the conversations that want a summary."""
        return self._backlog

    @property
    def wanted(self) -> plan.JobPlan | None:
        """The summary that the window calls for."""
        return self._wanted

    @property
    def updated(self) -> float:
        """When a message was last stored or removed."""
        return self._updated

    @property
    def changed(self) -> bool:
        """Whether that was done by this actor."""
        return self._changed

    @property
    def tally(self) -> Tally:
        return self._tally

    @property
    def whole_tokens(self) -> int:
        """What the whole history would count, in the provider's tokens."""
        window = self._window
        return window.scaled(REQUEST_FRAMING + window.system_tokens + self._tally.history_tokens)

    @property
    def served_tokens(self) -> int:
        """Our count of the last context. After a load, that is taken to be the window."""
        return self._served.tokens if self._served else self._window.used

    @property
    def served_form(self) -> tuple[int, int] | None:
        return self._served.prefix_version if self._served else None

    @property
    def has_new_gap(self) -> bool:
        """Whether the hard cap has left a gap since the last context was served."""
        return self._new_gap and self._window.has_gap

    @property
    def degraded(self) -> bool:
        return self._window.degraded and not self._services.summarizer.local

    # Keeping up with the store.

    async def on_current_version(self, act: Callable[[], Awaitable[T]], *, verify: bool) -> T:
        """Acts on the conversation as it is stored, and starts over whenever another writer gets in first."""
        while True:
            try:
                if not self._loaded:
                    await self._load()
                elif verify or self._in_doubt:
                    await self.verify()
                return await act()
            except VersionConflict:
                self._loaded = False

    async def verify(self) -> None:
        """Raises VersionConflict if another daemon, a fork or a write that failed has changed what is stored."""
        if await self._services.sharing.verify(self._head, in_doubt=self._in_doubt):
            self._in_doubt = False

    def expect_backlog(self) -> None:
        """Another daemon's job sets the backlog flag without a new version, so only a load would find it."""
        if self._services.sharing.backlog_appears and not self._backlog:
            self._loaded = False

    async def wait_for_writer(self) -> None:
        """Job records are saved in the background, in order. After this, those sent so far can be read."""
        with contextlib.suppress(StorageFailed):
            await self._services.writer.commit(Check(self._head))

    async def _load(self) -> None:
        services, name = self._services, self._head.name
        load = partial(load_window, services.store, name, services.default_policy)
        found = await threads.read(load, quick=not services.store.shared)  # a shared one is across a network
        services.monitor.counters["loads"] += 1
        if found or self.exists:
            services.sharing.after_load(name)
        self._loaded, self._in_doubt, self._served = True, False, None
        if found is None:
            self._reset()
            return
        self._head, self._saved, self._updated, self._backlog = found.head, found.saved, found.updated, found.backlog
        self._in_use |= found.backlog
        self._tally, self._unserved = found.tally, False
        self._window, self._wanted = found.saved, _wanted_job(found.saved)
        self._new_gap = found.window.has_gap
        if found.window is not found.saved:
            await self.save(found.window)
        if found.backoff:
            self._restore_backoff(found.backoff)

    def _reset(self) -> None:
        self._head = Head(self._head.name)
        self._window = self._saved = Window(self._services.default_policy, Settings(new_generation()))
        self._wanted, self._backlog, self._tally = None, False, Tally()

    # Reading the stored messages of this version, and making other windows from them.

    async def entries(self, first: int, last: int, *, max_bytes: int) -> list[Entry]:
        return await threads.read(partial(entries_of, self._services.store, self._head, first, last, max_bytes))

    async def receipt(self, key: bytes) -> Receipt | None:
        return await threads.read(partial(self._services.store.receipt, self._head.id, key))

    async def rebuilt(self, window: Window) -> Window:
        return await threads.read(partial(rebuilt, self._services.store, self._head, window))

    async def with_room(self, window: Window) -> Window:
        """`window`, rebuilt if it has much more space than the present one was cut for."""
        return await self.rebuilt(window) if regained_room(window, self._window.space) else window

    async def truncated(self, seq: int) -> Window:
        store = self._services.store
        return await threads.read(partial(truncated, store, self._head, self._window, seq, new_generation()))

    # Changes.

    def resume(self) -> None:
        self._in_use = True

    async def suspend(self) -> None:
        self._in_use = False
        if self._backlog:
            with contextlib.suppress(StorageFailed, Unavailable):  # then its summary may be resumed, which is harmless
                await self.commit(self._window)

    def note_job_started(self) -> None:
        self._backlog = True  # the job's record sets it in the store

    def note_served(self, used: int) -> None:
        window, tally, monitor = self._window, self._tally, self._services.monitor
        prefix = window.prefix_version
        self._served, self._new_gap, self._unserved = Served(used, prefix), False, False
        monitor.counters["contexts"] += 1
        monitor.counters["degraded_contexts"] += self.degraded
        if window.last and window.last != tally.served_seq:  # looking again is no second request to the model
            sent, whole = window.scaled(used), self.whole_tokens
            fixed = window.scaled(window.system_tokens) if tally.served_tokens else 0
            cached = tally.served_tokens if prefix == tally.served_prefix else fixed
            request = savings.of_request(sent, cached, whole, tally.served_whole)
            monitor.savings = savings.added(monitor.savings, request)
            self._tally = Tally(
                tally.history_tokens, tally.layout_since, tally.prompt_since, savings.added(tally.savings, request),
                window.last, prefix, sent, whole,
            )  # fmt: skip

    def note_summary(self, usage: Usage) -> None:
        monitor = self._services.monitor
        monitor.usage.add(usage)
        monitor.savings = savings.with_summary(monitor.savings, usage)
        self._tally = replace(self._tally, savings=savings.with_summary(self._tally.savings, usage))

    async def commit(
        self,
        window: Window,
        *,
        step: Callable[[Window], Window] | None = None,
        recalled: RecalledContext | None = None,
        redact: Callable[[Past], Past] | None = None,
        **edits: Unpack[Edits],
    ) -> Receipt | None:
        """Steps `window` if it must, stores it with `edits`, and adopts it. For a known key, gives its receipt.

        The layout and prompt that it replaces are kept for `context` with `at`, after passing through `redact`.
        """
        if step or not plan.is_settled(window):
            window = await threads.compute(window.size, partial(step or plan.settled, window))
        wanted = _wanted_job(window)
        past, tally = await self._past_and_tally(window, edits)
        if recalled:
            past.append(Past(window.last, window.last, await past_recall(self._services.store, self._head, recalled)))
        owner = window.policy.owner
        change = Change(
            head=self._head,
            time=clock.now(),
            last=window.last,
            backlog=self._in_use and (wanted is not None or plan.idle_through(window) is not None),
            settings=None if window.settings is self._saved.settings and self.exists else window.settings,
            layout=None if window.layout is self._saved.layout else window.layout,
            past=list(map(redact, past)) if redact else past,
            tally=tally,
            owner=None if owner == self._saved.policy.owner else owner or "",
            **edits,
        )
        result = await self._write(change)
        if isinstance(result, Receipt):
            return result
        before = self._window
        self._head, self._backlog, self._wanted = result, change.backlog, wanted
        self._window = self._saved = window
        self._tally = tally
        self._unserved |= window.last != before.last
        if window.last != before.last:
            self._updated, self._changed = change.time, True
        if change.entries or change.replaced or change.rewrite:
            self._services.monitor.counters["messages"] += len(change.entries)
            added = sum([len(entry.message) for entry in change.entries])
            self._services.indexer.note(result, window.last, math.inf if change.rewrite else added)
        if change.owner and window.last > len(change.entries):
            self._services.indexer.note(result, window.last)  # or the owner's first recall would wait for all of it
        if window.layout.mark != before.layout.mark:
            self._announce_step(before)
        return None

    async def save(self, window: Window, recalled: RecalledContext | None = None) -> None:
        """For a read, which goes on when the disk fails: `window` is then saved with the next change."""
        with contextlib.suppress(StorageFailed, Unavailable, VersionConflict):
            await self.commit(window, recalled=recalled)
            return
        self._window, self._wanted = window, _wanted_job(window)

    async def write_file(self) -> None:
        """Brings recent.json up to date now."""
        if self.exists:
            await self._services.writer.files.write(self._head.name)

    async def erase(self) -> None:
        writer, name = self._services.writer, self._head.name
        await writer.files.remove(name)  # first, so that a crash between the two leaves no text without an owner
        try:
            if self.exists:
                await self._write(Erase(self._head))
        except BaseException:
            writer.files.mark_outdated(name)
            raise
        self._reset()
        await writer.files.write(name)  # removes it again, in case it was written before the commit

    async def _past_and_tally(self, window: Window, edits: Edits) -> tuple[list[Past], Tally]:
        before, tally, keep = self._window, self._tally, edits.get("truncate")
        tokens = sum([entry.tokens for entry in edits.get("entries", ()) if entry.seq > len(window.system)])
        through = before.last - (self._unserved and window.last == before.last)
        if keep is not None:
            removed = partial(self._services.store.tokens, self._head.id, max(keep, len(before.system)) + 1)
            tokens -= await threads.read(removed)
            through = keep
        past: list[Past] = []
        if window.settings is not before.settings or window.layout is not before.layout:
            past, tally = replaced_parts(before, window, tally, through)
        if keep is not None:
            layout_since, prompt_since = (min(since, keep + 1) for since in (tally.layout_since, tally.prompt_since))
            tally = replace(tally, layout_since=layout_since, prompt_since=prompt_since, served_seq=-1)
        return past, replace(tally, history_tokens=tally.history_tokens + tokens) if tokens else tally

    async def _write(self, write: Write[T | None]) -> T:
        self._in_doubt = True
        result = await self._services.writer.commit(write)
        if result is None:
            raise VersionConflict
        self._in_doubt = False
        return result

    def _announce_step(self, before: Window) -> None:
        window, monitor = self._window, self._services.monitor
        monitor.counters["steps"] += 1
        monitor.publish("stepped", self._head.name, start=window.start, tokens=window.tokens)
        if window.has_gap and window.start > before.start:
            self._new_gap = True
            if self.degraded:
                monitor.publish("degraded", self._head.name, pending=[window.covered + 1, window.start - 1])
