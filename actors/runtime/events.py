"""What the actors tell the outside: counters, events and log lines. Nothing here waits."""

import logging
from collections.abc import Callable
from typing import Any

import attrs

from recentd.actors.runtime import clock
from recentd.protocol.replies import Event, EventKind, Savings, Usage

log = logging.getLogger("recentd")

COUNTERS = (
    "requests", "errors", "messages", "contexts", "degraded_contexts", "steps", "loads", "crashes", "commits",
    "failed_commits", "llm_requests", "jobs_started", "jobs_merged", "jobs_moot", "jobs_failed", "jobs_cancelled",
    "dead_letters",
)  # fmt: skip

_LEVELS = {"job_failed": logging.WARNING, "dead_letter": logging.ERROR, "foreign_file": logging.WARNING}
_LEVELS |= {"breaker": logging.INFO}


@attrs.define
class Monitor:
    counters: dict[str, int] = attrs.Factory(lambda: dict.fromkeys(COUNTERS, 0))
    savings: Savings = attrs.Factory(Savings)
    running_jobs: int = 0
    usage: Usage = attrs.Factory(Usage)
    watchers: set[Callable[[Event], None]] = attrs.Factory(set)

    def publish(self, kind: EventKind, conversation: str | None, /, **details: Any) -> None:
        level = _LEVELS.get(kind, logging.DEBUG)
        if log.isEnabledFor(level):
            fields = details if conversation is None else {"conversation": conversation, **details}
            log.log(level, kind.replace("_", " "), extra={"fields": fields})
        if self.watchers:
            event = Event(kind, clock.now(), conversation, details)
            for watcher in self.watchers:
                watcher(event)
