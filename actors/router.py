"""The router takes a request and gives its reply, for every transport.

It answers the requests about the daemon as a whole, and passes the others to their conversation.
"""

import os
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import trio
from msgspec.structs import replace

from recentd.actors.fitting.branches import has_branches, redact_with_branches
from recentd.actors.fitting.fitter import Fitter
from recentd.actors.runtime import threads
from recentd.actors.runtime.calls import Call
from recentd.actors.runtime.events import Monitor
from recentd.actors.runtime.traffic import Traffic
from recentd.actors.supervisor.actor import Supervisor
from recentd.protocol import replies, requests
from recentd.protocol.errors import RecentdError
from recentd.storage.store import Store

_GAUGES = 100


class Router:
    def __init__(self, supervisor: Supervisor, store: Store, monitor: Monitor, *, data: Path, summarizer: str) -> None:
        self.traffic = Traffic()
        self.counters = monitor.counters
        self.fitter = Fitter(store, self.ask)
        self._supervisor = supervisor
        self._store = store
        self._indexer = supervisor.indexer
        self._monitor = monitor
        self._data = data
        self._summarizer = summarizer
        self._version = version("recentd")
        self._began = time.monotonic()

    def try_submit(self, call: Call) -> bool:
        """Like `submit`, but where that would have to wait, this does nothing and returns False."""
        request = call.request
        if isinstance(request, requests.Redact) and has_branches(request):
            return False
        if isinstance(request, requests.ConversationRequest):
            return self._supervisor.try_deliver(request.conversation, call)
        if isinstance(request, requests.Status) and request.conversation is None:
            call.answer(self.status())
            return True
        return False

    async def submit(self, call: Call) -> None:
        """Starts the request, whose answer goes to `call`. Those for one conversation take effect in this order."""
        if self.try_submit(call):
            return
        match request := call.request:
            case requests.List():
                await _answer(call, self._names(request))
            case requests.Search(owner=str(owner)):
                await _answer(call, self._search_owner(request, owner))
            case requests.Status(conversation=str(name)):
                await self._supervisor.deliver(name, Call(request, call.size, partial(self._with_daemon_status, call)))
            case requests.Search(conversation=str(name)):
                await self._supervisor.deliver(name, call)
            case requests.Redact() if has_branches(request):
                await _answer(call, redact_with_branches(self._store, self.ask, request))
            case requests.ConversationRequest():
                await self._supervisor.deliver(request.conversation, call)
            case _:
                raise AssertionError("a watch has no single answer; use `subscribe`")

    async def ask(self, request: requests.AnyRequest, size: int) -> object:
        """The result. Raises RecentdError. If the caller is cancelled, the request may still take effect."""
        answered, results = trio.Event(), []

        def on_answer(_: Call, result: object) -> None:
            results.append(result)
            answered.set()

        await self.submit(Call(request, size, on_answer))
        await answered.wait()
        if isinstance(results[0], RecentdError):
            raise results[0]
        return results[0]

    def subscribe(self, conversation: str | None, on_event: Callable[[replies.Event], None]) -> Callable[[], None]:
        """Passes on the events of one conversation, or of all, until the returned function is called."""

        def watcher(event: replies.Event) -> None:
            if conversation is None or event.conversation in (None, conversation):
                on_event(event)

        self._monitor.watchers.add(watcher)
        return partial(self._monitor.watchers.discard, watcher)

    def status(self, conversation: replies.ConversationStatus | None = None) -> replies.StatusResult:
        scheduler = self._supervisor.scheduler
        return replies.StatusResult(
            version=self._version,
            pid=os.getpid(),
            uptime=round(time.monotonic() - self._began, 3),
            store=self._store.address,
            data=str(self._data),
            summarizer=self._summarizer,
            breaker=scheduler.gate.breaker(),
            counters=dict(self.counters),
            levels={
                "live_conversations": len(self._supervisor.live),
                "connections": self.traffic.connections,
                "queued_bytes": self.traffic.queued_bytes,
                "unread_bytes": self.traffic.unread_bytes,
                "running_jobs": self._monitor.running_jobs,
                "waiting_jobs": scheduler.waiting,
                "llm_requests_in_flight": scheduler.gate.in_flight,
            },
            usage=replace(self._monitor.usage),
            live=[] if conversation else self._supervisor.gauges(_GAUGES),
            conversation=conversation,
            savings=self._monitor.savings,
        )

    def _with_daemon_status(self, call: Call, _: Call, result: object) -> None:
        if isinstance(result, replies.ConversationStatus):
            result = self.status(result if result.gauge.seq or result.choices else None)
        call.answer(result)

    async def _names(self, request: requests.List) -> replies.Names:
        read = partial(
            self._store.listings, request.conversation or "", request.after, request.limit + 1, request.owner
        )
        found = await threads.read(read)
        page = found[: request.limit]
        return replies.Names([each.name for each in page], len(found) > len(page), page if request.details else None)

    async def _search_owner(self, request: requests.Search, owner: str) -> replies.Hits:
        return replies.Hits(await self._indexer.search_owner(owner, request.query, request.limit))


async def _answer(call: Call, result: Awaitable[object]) -> None:
    try:
        call.answer(await result)
    except RecentdError as error:
        call.fail(error)
