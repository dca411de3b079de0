"""The real clocks, in one place so that a simulation can replace them. Call one as `clock.now()`."""

import functools
import time
from datetime import UTC, datetime


def now() -> float:
    return time.time()


def cpu_seconds() -> float:
    return time.process_time()


def stamp() -> str:
    """Now, in ISO 8601, to the second."""
    return _format(int(now()))


@functools.lru_cache(maxsize=1)
def _format(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
