"""Keeping long work off the event loop."""

from collections.abc import Callable
from typing import TypeVar

import trio

T = TypeVar("T")

# Below this, a hand-off to a thread costs more than the few milliseconds that it would spare other tasks.
INLINE_BYTES = 64 * 1024
# More threads would only queue for the interpreter, and each would keep a heap of its own.
_READERS = 6
_readers = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("readers", None)


async def compute(size: int, work: Callable[[], T]) -> T:
    """Runs a pure function over `size` bytes of input: here if that is little, else in a thread."""
    if size <= INLINE_BYTES:
        return work()
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True)


async def read(work: Callable[[], T]) -> T:
    """Runs a blocking read of the store. It is never abandoned, so the store is idle when it is closed."""
    if (readers := _readers.get()) is None:
        _readers.set(readers := trio.CapacityLimiter(_READERS))
    return await trio.to_thread.run_sync(work, limiter=readers)
