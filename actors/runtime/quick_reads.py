"""Reads of a local store that usually take a fraction of a millisecond. The event loop stands still for them.

sqlite3 gives up the GIL for each value, so beside a busy loop such a read costs several times as much, and slows the
loop too. They still run in a thread, so that the loop can stop waiting for a slow disk.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import trio

T = TypeVar("T")
_Read = tuple[Callable[[], Any], Future[Any]]

WAIT_SECONDS = 0.002  # for each read
_MAX_BATCH = 12
_PAUSE_FACTOR = 4  # after waiting in vain, the loop waits for no read for this many times as long


class QuickReads:
    def __init__(self) -> None:
        self._batch: list[_Read] = []
        self._thread_is_idle = threading.Event()
        self._thread_is_idle.set()
        self._paused_until = -math.inf

    async def attempt(self, work: Callable[[], T]) -> Future[T] | None:
        """A future that is done. None if `work` was not started, since reads are slow just now."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._thread_is_idle.is_set() or time.monotonic() < self._paused_until:
            return None
        future: Future[T] = Future()
        self._batch.append((work, future))
        if len(self._batch) < _MAX_BATCH:
            await trio.lowlevel.cancel_shielded_checkpoint()  # reads that are due now share one hand-off to a thread
        if self._batch:
            self._wait_for_batch()
        if future.cancel():
            return None
        if not future.done():
            token, task = trio.lowlevel.current_trio_token(), trio.lowlevel.current_task()
            future.add_done_callback(lambda _: token.run_sync_soon(trio.lowlevel.reschedule, task))
            await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        return future

    def _wait_for_batch(self) -> None:
        batch, self._batch = self._batch, []
        self._thread_is_idle.clear()
        trio.lowlevel.start_thread_soon(partial(_read_all, batch), lambda _: self._thread_is_idle.set())
        if not self._thread_is_idle.wait(seconds := WAIT_SECONDS * len(batch)):
            self._paused_until = time.monotonic() + _PAUSE_FACTOR * seconds


def _read_all(batch: list[_Read]) -> None:
    for work, future in batch:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
