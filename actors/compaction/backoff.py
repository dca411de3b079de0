"""Backoff for the shared circuit breaker and for one conversation. The time and the random jitter are arguments."""

from recentd.actors.compaction.window import Window
from recentd.storage.records import BreakerState, ConversationBackoff

FIRST_DELAY = 1.0
MAX_DELAY = 60.0
DEAD_LETTER_FAILURES = 5
DEAD_LETTER_DELAY = 3_600.0
_MIN_NEW_MESSAGES = 20


def retry_delay(failures: int, jitter: float) -> float:
    """Exponential from 1 s to 60 s; `jitter`, in [0, 1), shortens it by up to a fifth."""
    longest = min(MAX_DELAY, FIRST_DELAY * 1.25 * 2.0 ** min(max(failures - 1, 0), 10))
    return longest * (1 - jitter / 5)


def after_endpoint_fault(
    breaker: BreakerState, error: str, retry_after: float | None, now: float, jitter: float, *, new: bool
) -> BreakerState:
    """After a fault of the endpoint. Requests that were in flight together count once: only the first is `new`."""
    failures = max(1, breaker.failures + new)
    not_before = max(breaker.not_before, now + (retry_after or 0.0))
    retry_at = now + retry_delay(failures, jitter) if new else breaker.retry_at
    return BreakerState(failures, max(retry_at, not_before), not_before, error)


def after_job_failure(
    backoff: ConversationBackoff | None, window: Window, error: str, now: float, jitter: float, *, own: bool
) -> ConversationBackoff:
    """After a failed job. Only the conversation's `own` faults count towards a dead letter."""
    failures = (backoff.failures if backoff and is_same_input(backoff, window) else 0) + own
    delay = DEAD_LETTER_DELAY if own and failures >= DEAD_LETTER_FAILURES else retry_delay(failures, jitter)
    return ConversationBackoff(failures, now + delay, error, window.settings.generation, window.covered, window.last)


def is_dead_letter(backoff: ConversationBackoff | None) -> bool:
    return backoff is not None and backoff.failures >= DEAD_LETTER_FAILURES


def is_same_input(backoff: ConversationBackoff, window: Window) -> bool:
    """False once the history was rewound, the memo advanced, or the messages to summarise have doubled."""
    grown = window.last - backoff.last >= max(_MIN_NEW_MESSAGES, backoff.last - backoff.covered)
    return window.settings.generation == backoff.generation and window.covered == backoff.covered and not grown
