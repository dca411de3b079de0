"""The arithmetic of the shared breaker and of a conversation's dead letter. Time and chance are arguments."""

from recentd.actors.compaction.window import Window
from recentd.storage.records import Outage, Trouble

FIRST_PAUSE = 1.0
LONGEST_PAUSE = 60.0
DEAD_LETTER_FAILURES = 5
DEAD_LETTER_REST = 3_600.0
_MANY_MESSAGES = 20


def pause(failures: int, chance: float) -> float:
    """Exponential from 1 s to 60 s; `chance`, in [0, 1), spreads it by up to a quarter."""
    longest = min(LONGEST_PAUSE, FIRST_PAUSE * 1.25 * 2.0 ** min(max(failures - 1, 0), 10))
    return longest * (1 - chance / 5)


def worsened(outage: Outage, error: str, retry_after: float | None, now: float, chance: float, *, new: bool) -> Outage:
    """After a fault of the endpoint. Requests that were in flight together count once: only the first is `new`."""
    failures = max(1, outage.failures + new)
    not_before = max(outage.not_before, now + (retry_after or 0.0))
    retry_at = now + pause(failures, chance) if new else outage.retry_at
    return Outage(failures, max(retry_at, not_before), not_before, error)


def troubled(trouble: Trouble | None, window: Window, error: str, now: float, chance: float, *, own: bool) -> Trouble:
    """After a failed job. Only the conversation's `own` faults count towards a dead letter."""
    failures = (trouble.failures if trouble and is_same_input(trouble, window) else 0) + own
    rest = DEAD_LETTER_REST if own and failures >= DEAD_LETTER_FAILURES else pause(failures, chance)
    return Trouble(failures, now + rest, error, window.settings.generation, window.covered, window.last)


def is_dead_letter(trouble: Trouble | None) -> bool:
    return trouble is not None and trouble.failures >= DEAD_LETTER_FAILURES


def is_same_input(trouble: Trouble, window: Window) -> bool:
    """False once the history was rewound, the memo moved, or what awaits a summary has doubled."""
    grown = window.last - trouble.last >= max(_MANY_MESSAGES, trouble.last - trouble.covered)
    return window.settings.generation == trouble.generation and window.covered == trouble.covered and not grown
