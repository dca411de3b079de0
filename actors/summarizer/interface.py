"""The interface between a compression job and a summariser."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import attrs

from recentd.protocol.replies import Usage
from recentd.storage.records import Entry


@attrs.frozen
class SummaryInput:
    memo: str  # the memo so far, or ""
    task: str  # the first user message, or ""
    entries: Sequence[Entry]
    max_tokens: int
    now: str  # ISO 8601
    instructions: str = ""
    detailed: bool = False
    ageing: bool = False
    task_in_entries: bool = False  # the task is one of `entries`, so the request that holds it needs no copy


@attrs.define
class JobProgress:
    """A job's access to the model and its progress so far. Both are kept after a failure or a cancellation."""

    # Enter around each request. It waits for the breaker and a slot, and reports errors to the breaker.
    gate: Callable[[], AbstractAsyncContextManager[None]]
    attempts: int = 0
    usage: Usage = attrs.Factory(Usage)
    segments: dict[bytes, str] = attrs.Factory(dict)  # finished partial summaries, by a hash of their request


class Summarizer(Protocol):
    @property
    def description(self) -> str:
        """For `status`: holds no key."""

    @property
    def local(self) -> bool:
        """True for the built-in digest, which needs no gate and never leaves a context degraded."""

    @property
    def batch_tokens(self) -> int:
        """How much history one call of `summarize` should be given at most, with tool results cut short."""

    async def summarize(self, assignment: SummaryInput, work: JobProgress) -> str:
        """The new memo, within `max_tokens`. Makes its own retries, within its own deadline. Raises ModelError."""
