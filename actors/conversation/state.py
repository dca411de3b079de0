"""A conversation's durable state. Memory changes only after the commit, and what is committed always fits."""

import contextlib
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from recentd.actors.compaction import plan
from recentd.actors.compaction.window import Window
from recentd.actors.conversation.loading import VersionConflict, load_window, rebuilt, regained_room
from recentd.actors.conversation.services import Services
from recentd.actors.runtime import clock, threads
from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.storage.records import Change, Check, ConversationBackoff, Erase, Head, Receipt, Settings


def new_generation() -> int:
    # Random, so that it is never reused: not after a delete, nor by another daemon.
    return secrets.randbits(63)


class ConversationState:
    def __init__(self, name: str, services: Services) -> None:
        self.services = services
        self.head = Head(name)
        self.window = self._saved = Window(services.default_policy, Settings(new_generation()))
        self.loaded = False
        self.updated = 0.0
        self.changed = False  # whether this actor has stored or removed a message
        self.wanted: plan.Wanted | None = None
        self.in_use = False  # False after `close`, which suspends summaries until the next use
        self.fresh_gap = False  # the hard cap has struck since the last context was served
        self.served: int | None = None  # our count of the last context
        self.served_form: tuple[int, int] | None = None  # and the form that the window had then
        self.backlog = False
        self.in_doubt = False  # a write has failed, and may have taken effect all the same

    @property
    def exists(self) -> bool:
        return self.head.id != 0

    @property
    def degraded(self) -> bool:
        return self.window.has_gap and not self.services.summarizer.local

    async def load(self) -> ConversationBackoff | None:
        services, name = self.services, self.head.name
        self.loaded = False
        found = await threads.read(partial(load_window, services.store, name, services.default_policy))
        services.monitor.counters["loads"] += 1
        if services.store.shared and (found or self.exists):
            services.writer.snapshots.touch(name)  # another daemon may have changed it
        self.loaded, self.in_doubt, self.served, self.served_form = True, False, None, None
        if found is None:
            self.forget()
            return None
        self.head, self._saved, self.updated, self.backlog = found.head, found.saved, found.updated, found.backlog
        self.in_use |= found.backlog
        self.window, self.wanted = found.saved, plan.wanted_job(found.saved)
        self.fresh_gap = found.window.has_gap
        if found.window is not found.saved:
            await self.save(found.window)
        return found.backoff

    def forget(self) -> None:
        self.head = Head(self.head.name)
        self.window = self._saved = Window(self.services.default_policy, Settings(new_generation()))
        self.wanted, self.backlog = None, False

    async def verify(self) -> None:
        """Raises VersionConflict if another daemon, a fork or a write that failed has changed what is stored."""
        if self.services.store.shared:
            if not await self.services.writer.commit(Check(self.head)):
                raise VersionConflict
        elif self.in_doubt or not self.exists:
            with contextlib.suppress(StorageFailed):  # on a disk that cannot even be read, memory is all there is
                stored = await threads.read(partial(self.services.store.load, self.head.name))
                if (stored.head if stored else Head(self.head.name)) != self.head:
                    raise VersionConflict
                self.in_doubt = False

    async def write(self, write: Change | Erase) -> Head | Receipt:
        """Raises VersionConflict if the write's head no longer stands."""
        self.in_doubt = not self.services.store.shared  # a shared store is checked before every read anyway
        result: Head | Receipt | None = await self.services.writer.commit(write)
        if result is None:
            raise VersionConflict
        self.in_doubt = False
        return result

    async def rebuild(self, window: Window) -> Window:
        return await threads.read(partial(rebuilt, self.services.store, self.head, window))

    async def with_room(self, window: Window) -> Window:
        return await self.rebuild(window) if regained_room(window, self.window.space) else window

    async def commit(
        self, window: Window, *, step: Callable[[Window], Window] | None = None, **change: Any
    ) -> Receipt | None:
        """Steps `window` if it must, stores it with `change`, and adopts it; or gives the receipt of a repeat."""
        if step or not plan.is_settled(window):
            window = await threads.compute(window.size, partial(step or plan.settled, window))
        wanted = plan.wanted_job(window)
        write = Change(
            head=self.head,
            time=clock.now(),
            last=window.last,
            backlog=self.in_use and (wanted is not None or plan.idle_through(window) is not None),
            settings=None if window.settings is self._saved.settings and self.exists else window.settings,
            layout=None if window.layout is self._saved.layout else window.layout,
            **change,
        )
        result = await self.write(write)
        if isinstance(result, Receipt):
            return result
        if window.last != self.window.last:
            self.updated, self.changed = write.time, True
        before = self.window
        self.head, self.backlog = result, write.backlog
        self.window = self._saved = window
        self.wanted = wanted
        if window.layout.mark != before.layout.mark:
            self._announce_step(before)
        return None

    async def save(self, window: Window) -> None:
        """For a read, which goes on when the disk fails: `window` is then saved with the next change."""
        with contextlib.suppress(StorageFailed, Unavailable, VersionConflict):
            await self.commit(window)
            return
        self.window, self.wanted = window, plan.wanted_job(window)

    def _announce_step(self, before: Window) -> None:
        window, monitor = self.window, self.services.monitor
        monitor.counters["steps"] += 1
        monitor.publish("stepped", self.head.name, start=window.start, tokens=window.tokens)
        if window.has_gap and window.start > before.start:
            self.fresh_gap = True
            if self.degraded:
                monitor.publish("degraded", self.head.name, pending=[window.covered + 1, window.start - 1])
