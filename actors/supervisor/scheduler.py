"""The supervisor's backoff state: which conversation may start a job, and when each is woken to try."""

import heapq
import math
import random
from collections import OrderedDict
from collections.abc import Callable

import trio

from recentd.actors.compaction import backoff
from recentd.actors.compaction.window import Window
from recentd.actors.conversation.services import Services
from recentd.actors.runtime import clock
from recentd.actors.supervisor.gate import Gate
from recentd.storage.records import BackoffNote, BreakerState, ConversationBackoff, Head

# More jobs than this would spend their deadline in the gate's queue.
JOBS_PER_REQUEST_SLOT = 4
_JOBS_IN_AN_OUTAGE = 2  # one probes and one is next, so that no one input has the probe twice running
_HEAD_START_SECONDS = 60.0  # of the urgent over the rest, who are thus never starved


class Scheduler:
    """A conversation that must wait is only a name here, so a backlog or an outage costs no tasks and little memory."""

    def __init__(
        self,
        services: Services,
        slots: int,
        outage: BreakerState,
        *,
        wake: Callable[[str], None],
        breaker_opened: Callable[[], None],
    ) -> None:
        self._alarm = trio.CancelScope()
        self.gate = Gate(slots, outage, services, changed=self._reconsider, opened=breaker_opened)
        self._services = services
        self._wake = wake
        self._troubles: dict[str, ConversationBackoff] = {}
        self._due: dict[str, float] = {}
        self._timeline: list[tuple[float, str]] = []  # a heap over `_due`, with outdated entries left in
        # Due, and waiting for a turn: since when.
        self._urgent: OrderedDict[str, float] = OrderedDict()
        self._ready: OrderedDict[str, float] = OrderedDict()
        self._turns: set[str] = set()  # held from being woken or admitted until the job ends

    @property
    def waiting(self) -> int:
        return len(self._due) + len(self._urgent) + len(self._ready)

    @property
    def has_line(self) -> bool:
        return bool(self._urgent or self._ready)

    def in_line(self, name: str) -> bool:
        return name in self._urgent or name in self._ready

    def knows(self, name: str) -> bool:
        return name in self._due or name in self._turns or self.in_line(name)

    def trouble(self, name: str, window: Window) -> ConversationBackoff | None:
        trouble = self._troubles.get(name)
        return trouble if trouble and backoff.is_same_input(trouble, window) else None

    def remember(self, name: str, trouble: ConversationBackoff) -> None:
        """What was stored, unless something later is known."""
        if name not in self._troubles or self._troubles[name].retry_at < trouble.retry_at:
            self._troubles[name] = trouble

    def admit(self, name: str, window: Window, *, urgent: bool) -> bool:
        """Whether a background job may start now. If not, the conversation will be woken when it may."""
        trouble = self.trouble(name, window)
        if trouble and clock.now() < trouble.retry_at:
            self.defer(name, trouble.retry_at)
        elif name in self._turns or (self.gate.healthy and not self.has_line and len(self._turns) < self._most_turns()):
            self._turns.add(name)
            return True
        elif name not in (line := self._urgent if urgent else self._ready):
            self.suspend(name)
            line[name] = clock.now()
            self._reconsider()
        return False

    def defer(self, name: str, until: float) -> None:
        if not self.in_line(name) and until < self._due.get(name, math.inf):
            self._due[name] = until
            heapq.heappush(self._timeline, (until, name))
            self._reconsider()

    def rest(self, name: str) -> None:
        """The conversation has no job, so its turn can go to another."""
        if name in self._turns:
            self._turns.remove(name)
            if self.has_line:
                self._reconsider()

    def suspend(self, name: str) -> None:
        self._due.pop(name, None)
        self._urgent.pop(name, None)
        self._ready.pop(name, None)

    def failed(self, head: Head, window: Window, error: str, *, own: bool) -> None:
        before = self.trouble(head.name, window)
        trouble = backoff.after_job_failure(before, window, error, clock.now(), random.random(), own=own)
        self._troubles[head.name] = trouble
        self._services.writer.note(("trouble", head.id), BackoffNote(head.id, trouble))
        if backoff.is_dead_letter(trouble) and not backoff.is_dead_letter(before):
            self._services.monitor.counters["dead_letters"] += 1
            self._services.monitor.publish("dead_letter", head.name, failures=trouble.failures, error=error)

    def forgive(self, head: Head) -> None:
        if self._troubles.pop(head.name, None):
            self.suspend(head.name)
            self._services.writer.note(("trouble", head.id), BackoffNote(head.id, None))

    async def run(self) -> None:
        while True:
            delay = self._wake_due() - clock.now()
            # The floor keeps rounding between the two clocks from making this spin.
            with trio.move_on_after(max(delay, 0.001)) as self._alarm:
                await trio.sleep_forever()

    def _reconsider(self) -> None:
        self._alarm.cancel()

    def _most_turns(self) -> int:
        if self.gate.healthy:
            return JOBS_PER_REQUEST_SLOT * self.gate.slots
        return _JOBS_IN_AN_OUTAGE if clock.now() >= self.gate.next_probe else 0

    def _wake_due(self) -> float:
        """Returns when there will next be something to do."""
        now, gate = clock.now(), self.gate
        while self._timeline and self._timeline[0][0] <= now:
            until, name = heapq.heappop(self._timeline)
            if self._due.get(name) == until:
                del self._due[name]
                self._ready[name] = now

        gate.grant()
        while self.has_line and len(self._turns) < self._most_turns():
            urgent, ready = (next(iter(line.values()), math.inf) for line in (self._urgent, self._ready))
            name, _ = (self._urgent if urgent - _HEAD_START_SECONDS < ready else self._ready).popitem(last=False)
            self._turns.add(name)
            self._wake(name)

        probe = gate.next_probe if not gate.healthy and gate.next_probe > now else math.inf
        return min(probe, self._timeline[0][0] if self._timeline else math.inf)
