"""Removes the old copies of deleted text, in short steps between the writer's commits."""

import math

import trio

from recentd.actors.runtime.events import log
from recentd.protocol.errors import RecentdError
from recentd.storage.store import ScrubProgress, Store

WAIT_SECONDS = 2.0  # how long a delete waits for a program that is reading the database
_POLL_SECONDS = 0.05
_RETRY_SECONDS = 1.0  # once nobody waits


class Scrubber:
    def __init__(self, store: Store, thread: trio.CapacityLimiter) -> None:
        self._store = store
        self._thread = thread
        self._due = trio.Event()
        self._waiters: dict[trio.Event, float] = {}  # and when each stops waiting for readers

    def wake(self) -> None:
        self._due.set()

    async def wait(self) -> None:
        """Until what was erased so far is gone. If that is blocked for long, the work goes on without a waiter."""
        done = trio.Event()
        self._waiters[done] = trio.current_time() + WAIT_SECONDS
        self.wake()
        await done.wait()

    async def run(self) -> None:
        """Begins with a step, because the last run may have left work."""
        while True:
            self._due = trio.Event()
            waiters = list(self._waiters.items())
            progress = await self._step()
            if progress == "more":
                continue
            for done, deadline in waiters:
                if progress == "done" or trio.current_time() >= deadline:
                    del self._waiters[done]
                    done.set()
            if progress == "blocked" and self._waiters:
                await trio.sleep(_POLL_SECONDS)
            else:
                with trio.move_on_after(_RETRY_SECONDS if progress == "blocked" else math.inf):
                    await self._due.wait()

    async def _step(self) -> ScrubProgress:
        try:
            return await trio.to_thread.run_sync(self._store.scrub, limiter=self._thread)
        except Exception as error:
            if not isinstance(error, RecentdError):
                log.exception("cannot scrub the store")
            return "blocked"
