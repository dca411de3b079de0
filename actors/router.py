"""The requests about the daemon as a whole: `status` and `list`."""

import os
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import attrs
from msgspec.structs import replace

from recentd.actors.conversation.services import Services
from recentd.actors.runtime import threads
from recentd.actors.runtime.traffic import Traffic
from recentd.actors.supervisor.actor import Supervisor
from recentd.protocol import replies, requests

_GAUGES = 100


@attrs.define
class Router:
    services: Services
    supervisor: Supervisor
    data: Path
    traffic: Traffic = attrs.Factory(Traffic)
    _version: str = attrs.Factory(partial(version, "recentd"))
    _began: float = attrs.Factory(time.monotonic)

    def status(self, conversation: replies.ConversationStatus | None = None) -> replies.StatusResult:
        monitor, scheduler = self.services.monitor, self.supervisor.scheduler
        counters = dict(monitor.counters)
        ended = sum(counters[f"jobs_{outcome}"] for outcome in ("merged", "moot", "failed", "cancelled"))
        return replies.StatusResult(
            version=self._version,
            pid=os.getpid(),
            uptime=round(time.monotonic() - self._began, 3),
            store=self.services.store.address,
            data=str(self.data),
            summarizer=self.services.summarizer.description,
            breaker=scheduler.gate.breaker(),
            counters=counters,
            levels={
                "live_conversations": len(self.supervisor.live),
                "connections": self.traffic.connections,
                "queued_bytes": self.traffic.queued_bytes,
                "unread_bytes": self.traffic.unread_bytes,
                "running_jobs": counters["jobs_started"] - ended,
                "waiting_jobs": scheduler.waiting,
                "llm_requests_in_flight": scheduler.gate.in_flight,
            },
            usage=replace(monitor.usage),
            live=[] if conversation else self.supervisor.gauges(_GAUGES),
            conversation=conversation,
        )

    async def names(self, request: requests.List) -> replies.Names:
        read = partial(self.services.store.listings, request.conversation or "", request.after, request.limit + 1)
        found = await threads.read(read)
        page = found[: request.limit]
        return replies.Names([each.name for each in page], len(found) > len(page), page if request.details else None)
