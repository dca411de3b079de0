"""The arithmetic of the shared breaker and of a conversation's dead letter. Time and chance are arguments."""

from recentd.actors.compaction.window import Window
from recentd.storage.records import BreakerState, ConversationBackoff

FIRST_PAUSE = 1.0
LONGEST_PAUSE = 60.0
DEAD_LETTER_FAILURES = 5
DEAD_LETTER_REST = 3_600.0
_MANY_MESSAGES = 20


def pause(failures: int, chance: float) -> float:
    """Exponential from 1 s to 60 s; `chance`, in [0, 1), spreads it by up to a quarter."""
    longest = min(LONGEST_PAUSE, FIRST_PAUSE * 1.25 * 2.0 ** min(max(failures - 1, 0), 10))
    return longest * (1 - chance / 5)


def after_endpoint_fault(
    outage: BreakerState, error: str, retry_after: float | None, now: float, chance: float, *, new: bool
) -> BreakerState:
    """After a fault of the endpoint. Requests that were in flight together count once: only the first is `new`."""
    failures = max(1, outage.failures + new)
    not_before = max(outage.not_before, now + (retry_after or 0.0))
    retry_at = now + pause(failures, chance) if new else outage.retry_at
    return BreakerState(failures, max(retry_at, not_before), not_before, error)


def after_job_failure(
    backoff: ConversationBackoff | None, window: Window, error: str, now: float, chance: float, *, own: bool
) -> ConversationBackoff:
    """After a failed job. Only the conversation's `own` faults count towards a dead letter."""
    failures = (backoff.failures if backoff and is_same_input(backoff, window) else 0) + own
    rest = DEAD_LETTER_REST if own and failures >= DEAD_LETTER_FAILURES else pause(failures, chance)
    return ConversationBackoff(failures, now + rest, error, window.settings.generation, window.covered, window.last)


def is_dead_letter(backoff: ConversationBackoff | None) -> bool:
    return backoff is not None and backoff.failures >= DEAD_LETTER_FAILURES


def is_same_input(backoff: ConversationBackoff, window: Window) -> bool:
    """False once the history was rewound, the memo moved, or what awaits a summary has doubled."""
    grown = window.last - backoff.last >= max(_MANY_MESSAGES, backoff.last - backoff.covered)
    return window.settings.generation == backoff.generation and window.covered == backoff.covered and not grown
