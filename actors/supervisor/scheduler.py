"""The supervisor's backoff state: which conversation may start a job, and when each is woken to try."""

import heapq
import math
import random
from collections import OrderedDict
from collections.abc import Callable

import trio

from recentd.actors.compaction.backoff import after_job_failure, is_dead_letter, is_same_input
from recentd.actors.compaction.job_states import JobEvent
from recentd.actors.compaction.window import Window
from recentd.actors.runtime import clock
from recentd.actors.runtime.events import Monitor
from recentd.actors.supervisor.gate import Gate
from recentd.actors.writer.actor import Writer
from recentd.storage.changes import BackoffNote
from recentd.storage.records import BreakerState, ConversationBackoff, Head

# More jobs than this for each request slot of the gate would spend their deadline in its queue.
JOBS_PER_REQUEST_SLOT = 4
_JOBS_IN_AN_OUTAGE = 2  # one probes and one is next, so that no input is the probe twice in a row
_HEAD_START_SECONDS = 60.0  # urgent jobs pass others that have waited less than this, so none starves


class Scheduler:
    """A conversation that must wait is only a name here, so a backlog or an outage costs no tasks and little memory."""

    def __init__(
        self,
        writer: Writer,
        monitor: Monitor,
        request_slots: int,
        breaker: BreakerState,
        *,
        wake: Callable[[str], None],
        breaker_opened: Callable[[], None],
    ) -> None:
        self._alarm = trio.CancelScope()
        self.gate = Gate(request_slots, breaker, writer, monitor, changed=self._reschedule, opened=breaker_opened)
        self._writer = writer
        self._monitor = monitor
        self._wake = wake
        self._backoffs: dict[str, ConversationBackoff] = {}
        self._wake_times: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []  # a heap over `_wake_times`, with outdated entries left in
        # When each conversation began to wait for a job slot.
        self._urgent: OrderedDict[str, float] = OrderedDict()
        self._ordinary: OrderedDict[str, float] = OrderedDict()
        self._slot_holders: set[str] = set()  # from being woken or admitted until the job ends

    @property
    def waiting(self) -> int:
        return len(self._wake_times) + len(self._urgent) + len(self._ordinary)

    @property
    def has_queue(self) -> bool:
        return bool(self._urgent or self._ordinary)

    def knows(self, name: str) -> bool:
        return name in self._wake_times or name in self._slot_holders or self._is_queued(name)

    def request_slot(self, name: str, window: Window, *, urgent: bool) -> JobEvent:
        """START if a background job may start now. After BACK_OFF or QUEUE, the conversation is woken when it may."""
        backoff = self.backoff(name, window)
        if backoff and clock.now() < backoff.retry_at:
            self.wake_at(name, backoff.retry_at)
            return JobEvent.BACK_OFF
        free = self.gate.healthy and not self.has_queue and len(self._slot_holders) < self._job_slots()
        if free or name in self._slot_holders:
            self._slot_holders.add(name)
            return JobEvent.START
        if name not in (queue := self._urgent if urgent else self._ordinary):
            self.dequeue(name)
            queue[name] = clock.now()
            self._reschedule()
        return JobEvent.QUEUE

    def release_slot(self, name: str) -> None:
        if name in self._slot_holders:
            self._slot_holders.remove(name)
            if self.has_queue:
                self._reschedule()

    def wake_at(self, name: str, time: float) -> None:
        """Queues the conversation for a job slot at that time, or sooner if that was asked for already."""
        if not self._is_queued(name) and time < self._wake_times.get(name, math.inf):
            self._wake_times[name] = time
            heapq.heappush(self._timers, (time, name))
            self._reschedule()

    def dequeue(self, name: str) -> None:
        self._wake_times.pop(name, None)
        self._urgent.pop(name, None)
        self._ordinary.pop(name, None)

    def backoff(self, name: str, window: Window) -> ConversationBackoff | None:
        backoff = self._backoffs.get(name)
        return backoff if backoff and is_same_input(backoff, window) else None

    def restore_backoff(self, name: str, backoff: ConversationBackoff) -> None:
        """Takes what was stored, unless something later is known."""
        if name not in self._backoffs or self._backoffs[name].retry_at < backoff.retry_at:
            self._backoffs[name] = backoff

    def note_failure(self, head: Head, window: Window, error: str, *, own: bool) -> None:
        before = self.backoff(head.name, window)
        backoff = after_job_failure(before, window, error, clock.now(), random.random(), own=own)
        self._backoffs[head.name] = backoff
        self._writer.note(("backoff", head.id), BackoffNote(head.id, backoff))
        if is_dead_letter(backoff) and not is_dead_letter(before):
            self._monitor.counters["dead_letters"] += 1
            self._monitor.publish("dead_letter", head.name, failures=backoff.failures, error=error)

    def clear_failures(self, head: Head) -> None:
        if self._backoffs.pop(head.name, None):
            self.dequeue(head.name)
            self._writer.note(("backoff", head.id), BackoffNote(head.id, None))

    async def run(self) -> None:
        while True:
            delay = self._wake_due() - clock.now()
            # The floor keeps rounding between the two clocks from making this spin.
            with trio.move_on_after(max(delay, 0.001)) as self._alarm:
                await trio.sleep_forever()

    def _is_queued(self, name: str) -> bool:
        return name in self._urgent or name in self._ordinary

    def _reschedule(self) -> None:
        self._alarm.cancel()

    def _job_slots(self) -> int:
        if self.gate.healthy:
            return JOBS_PER_REQUEST_SLOT * self.gate.slots
        return _JOBS_IN_AN_OUTAGE if clock.now() >= self.gate.next_probe else 0

    def _wake_due(self) -> float:
        """Returns when there will next be something to do."""
        now, gate = clock.now(), self.gate
        while self._timers and self._timers[0][0] <= now:
            time, name = heapq.heappop(self._timers)
            if self._wake_times.get(name) == time:
                del self._wake_times[name]
                self._ordinary[name] = now
        gate.grant()
        while self.has_queue and len(self._slot_holders) < self._job_slots():
            urgent, ordinary = (next(iter(queue.values()), math.inf) for queue in (self._urgent, self._ordinary))
            name, _ = (self._urgent if urgent - _HEAD_START_SECONDS < ordinary else self._ordinary).popitem(last=False)
            self._slot_holders.add(name)
            self._wake(name)
        probe = gate.next_probe if not gate.healthy and gate.next_probe > now else math.inf
        return min(probe, self._timers[0][0] if self._timers else math.inf)
