"""Work on several conversations at once, so that the daemon can commit it in groups."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

WORKERS = 16


@contextmanager
def in_parallel(
    work: Callable[[T], R], items: Iterable[T], stop: threading.Event | None = None
) -> Iterator[Iterator[R]]:
    """Gives the results in order, holding few items at a time. On leaving, sets `stop` and waits for running work."""
    pool = ThreadPoolExecutor(WORKERS)

    def results() -> Iterator[R]:
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) == WORKERS:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    try:
        yield results()
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)
