"""The writer: the only actor that writes, to the store and to every recent.json. It starts first and stops last."""

import contextlib
import secrets
from collections.abc import Hashable
from functools import partial
from typing import TypeVar, cast

import attrs
import trio
from msgspec.structs import replace

from recentd.actors.runtime import threads
from recentd.actors.runtime.events import Monitor, log
from recentd.actors.writer import steps
from recentd.actors.writer.recent_json import RecentJsonWriter
from recentd.actors.writer.scrubber import Scrubber
from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.protocol.policy import Policy
from recentd.storage.changes import Abandon, AnyWrite, Change, Discard, Draft, Erase, Write
from recentd.storage.recent_files import RecentFiles
from recentd.storage.records import Head, Receipt
from recentd.storage.store import Store

R = TypeVar("R")

MAX_GROUP = 1_024
NOTE_RETRY_SECONDS = 1.0


@attrs.define
class _Pending:
    write: AnyWrite
    done: trio.Event = attrs.Factory(trio.Event)
    result: object = None
    error: StorageFailed | Unavailable | None = None


class Writer:
    """Commits in groups: drain the channel, one transaction, one fsync, then answer everyone."""

    def __init__(self, store: Store, files: RecentFiles, default: Policy, monitor: Monitor) -> None:
        self.files = RecentJsonWriter(store, files, default, monitor, lambda: self.idle_seconds)
        self._store = store
        self._monitor = monitor
        self._send, self._inbox = trio.open_memory_channel[_Pending | None](MAX_GROUP)
        self._thread = trio.CapacityLimiter(1)
        self._scrubber = Scrubber(store, self._thread)
        self._notes: dict[Hashable, AnyWrite] = {}
        self._failing = False
        self._changed_at = float("-inf")

    @property
    def idle_seconds(self) -> float:
        return trio.current_time() - self._changed_at

    async def commit(self, write: Write[R]) -> R:
        """What `write` gives, once it is durable and, if it erases, scrubbed. A cancelled caller does not undo it."""
        if isinstance(write, Change):
            if await steps.needs_steps(self._store, write):
                return cast(R, await self._commit_in_steps(write))
            if write.truncate is not None and not write.entries:
                return cast(R, await self._commit_rewind(write))
        return await self._commit_whole(write)

    async def _commit_in_steps(self, change: Change) -> Head | Receipt | None:
        token, result = 1 + secrets.randbits(62), None
        try:
            if draft := await steps.stage(self._store, change, token, self._commit_whole):
                result = await self._commit_whole(replace(change, draft=draft))
            return result
        finally:
            if not isinstance(result, Head):
                self.note(("draft", token), Abandon(token))

    async def _commit_rewind(self, change: Change) -> Head | Receipt | None:
        """Removes the messages that it hides as well, or the next change would have to, all at once."""
        result = await self._commit_whole(change)
        try:
            while isinstance(result, Head) and await self._commit_whole(Discard(Draft(result.id, 0))):
                pass
        except (StorageFailed, Unavailable):
            self._scrubber.wake()
        return result

    async def _commit_whole(self, write: Write[R]) -> R:
        pending = _Pending(cast(AnyWrite, write))
        try:
            self._send.send_nowait(pending)
        except trio.WouldBlock:
            await self._send.send(pending)
        await pending.done.wait()
        if pending.error:
            raise type(pending.error)(pending.error.message)
        if pending.result and write.erases:
            await self._scrubber.wait()
        return cast(R, pending.result)

    def note(self, key: Hashable, write: AnyWrite) -> None:
        """Saves `write` with the next group, and nobody waits for it. A later note with the same key replaces it."""
        self._notes[key] = write
        with contextlib.suppress(trio.WouldBlock):
            self._send.send_nowait(None)

    def stop(self) -> None:
        """`run` returns once all that was handed in is written."""
        self._send.close()

    async def run(self) -> None:
        async with trio.open_nursery() as files:
            files.start_soon(self.files.run)
            async with trio.open_nursery() as scrubbing:
                scrubbing.start_soon(self._scrubber.run)
                with contextlib.suppress(trio.EndOfChannel):
                    while True:
                        await self._commit_group(await self._next_group())
                await self._commit_group([])
                scrubbing.cancel_scope.cancel()
            self.files.stop()

    async def _next_group(self) -> list[_Pending]:
        received: list[_Pending | None] = []
        if self._notes:
            with trio.move_on_after(NOTE_RETRY_SECONDS):
                received.append(await self._inbox.receive())
        else:
            received.append(await self._inbox.receive())
        with contextlib.suppress(trio.WouldBlock, trio.EndOfChannel):
            while len(received) <= MAX_GROUP:  # a whole channel, so that no note overtakes what was sent before it
                received.append(self._inbox.receive_nowait())
        return [pending for pending in received if pending]

    async def _commit_group(self, group: list[_Pending]) -> None:
        notes, self._notes = self._notes, {}
        if self._failing and group and notes:
            # Apart, so that a note that cannot be written fails nobody's request.
            await self._commit(group, {})
            group = []
        await self._commit(group, notes)

    async def _commit(self, group: list[_Pending], notes: dict[Hashable, AnyWrite]) -> None:
        # Notes go last: the end of a job that was stopped at once must follow its start.
        writes = [*[pending.write for pending in group], *notes.values()]
        if not writes:
            return
        try:
            results = await threads.run(partial(self._store.commit, writes), self._thread)
        except Exception as error:
            if isinstance(error, StorageFailed | Unavailable):
                self._notes = notes | self._notes
                self._fail(group, error)
            elif len(writes) > 1:
                await self._commit_halves(group, notes)
            else:
                self._fail(group, StorageFailed(type(error).__name__), unexpected=True)
            return
        finally:
            # The caller of an erasing write may have gone, and a failed commit may have taken effect.
            if any(write.erases for write in writes):
                self._scrubber.wake()
        self._monitor.counters["commits"] += 1
        now = trio.current_time()
        for pending, result in zip(group, results, strict=False):
            if result and isinstance(pending.write, Change):
                self._changed_at = now
                self.files.mark_outdated(pending.write.head.name)
                if self._failing:
                    log.info("the store takes writes again")
                    self._failing = False
            pending.result = result
            pending.done.set()

    async def _commit_halves(self, group: list[_Pending], notes: dict[Hashable, AnyWrite]) -> None:
        """One of the writes is at fault, not the store. Halving finds it, and commits the others in their order."""
        half = (len(group) + len(notes)) // 2
        items, cut = list(notes.items()), max(0, half - len(group))
        await self._commit(group[:half], dict(items[:cut]))
        await self._commit(group[half:], dict(items[cut:]))

    def _fail(self, group: list[_Pending], error: StorageFailed | Unavailable, *, unexpected: bool = False) -> None:
        if not self._failing:
            log.error("cannot write", extra={"fields": {"error": error.message}}, exc_info=unexpected)
        self._failing = True
        self._monitor.counters["failed_commits"] += 1
        for pending in group:
            if isinstance(pending.write, Change | Erase):
                self.files.mark_outdated(pending.write.head.name)  # it may have taken effect all the same
            pending.error = error
            pending.done.set()
