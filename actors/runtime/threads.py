"""Keeping long work off the event loop."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import trio

from recentd.actors.runtime.quick_reads import QuickReads

T = TypeVar("T")

# Below this, a hand-off to a thread costs more than the few milliseconds that it would spare other tasks.
INLINE_BYTES = 64 * 1024
INLINE_SECONDS = 0.02
# More threads would only queue for the interpreter.
_THREADS = {"read": 6, "search": 2}
_limiters = trio.lowlevel.RunVar[dict[str, trio.CapacityLimiter] | None]("limiters", None)
_quick_reads = trio.lowlevel.RunVar[QuickReads | None]("quick_reads", None)
_time_limited = False
_inline = False


class _Overrun(BaseException):
    """Interrupts a function that has held the event loop for too long."""


async def compute(size: int, work: Callable[[], T]) -> T:
    """Runs a pure function over `size` bytes of input: here if that is little, else in a thread.

    Under `inline_time_limit`, one that turns out to be slow is interrupted, and starts again in a thread.
    """
    if size <= INLINE_BYTES:
        try:
            return _within_time_limit(work) if _time_limited else work()
        except _Overrun:
            _end_time_limit()  # in case it struck during the clean-up
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True)


async def run(work: Callable[[], T], limiter: trio.CapacityLimiter) -> T:
    """Like `trio.to_thread.run_sync` at half the cost. `work` has no context variables, and cannot call back."""
    await trio.lowlevel.checkpoint_if_cancelled()
    try:
        limiter.acquire_nowait()
    except trio.WouldBlock:
        await limiter.acquire()
    try:
        wake = partial(
            trio.lowlevel.current_trio_token().run_sync_soon, trio.lowlevel.reschedule, trio.lowlevel.current_task()
        )
        trio.lowlevel.start_thread_soon(work, wake)
        result: T = await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        return result
    finally:
        limiter.release()


async def read(work: Callable[[], T], *, quick: bool = False) -> T:
    """Runs a blocking read of the store. It is never abandoned, so the store is idle when it is closed."""
    if quick:
        if (quick_reads := _quick_reads.get()) is None:
            _quick_reads.set(quick_reads := QuickReads())
        if future := await quick_reads.attempt(work):
            return future.result()
    return await run(work, _limiter("read"))


async def search(work: Callable[[], T]) -> T:
    """Like `read`, for searching and indexing. They have their own threads, so a turn never queues behind them."""
    return await trio.to_thread.run_sync(work, limiter=_limiter("search"))


@contextlib.contextmanager
def inline_time_limit() -> Iterator[None]:
    """Takes SIGALRM for `compute`. The event loop must run in the main thread."""
    global _time_limited
    previous, _time_limited = signal.signal(signal.SIGALRM, _interrupt), True
    try:
        yield
    finally:
        _time_limited = False
        signal.signal(signal.SIGALRM, previous)


def _within_time_limit(work: Callable[[], T]) -> T:
    global _inline
    try:
        _inline = True
        # It repeats, because an exception that lands in a finaliser is swallowed.
        signal.setitimer(signal.ITIMER_REAL, INLINE_SECONDS, INLINE_SECONDS)
        return work()
    finally:
        _end_time_limit()


def _end_time_limit() -> None:
    global _inline
    _inline = False
    signal.setitimer(signal.ITIMER_REAL, 0)


def _interrupt(*_: object) -> None:
    if _inline:
        raise _Overrun


def _limiter(kind: str) -> trio.CapacityLimiter:
    if (limiters := _limiters.get()) is None:
        _limiters.set(limiters := {name: trio.CapacityLimiter(size) for name, size in _THREADS.items()})
    return limiters[kind]
