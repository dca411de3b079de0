"""The supervisor's gate to the model: a fixed number of slots, handed out fairly, behind one shared breaker."""

import random
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import attrs
import trio

from recentd.actors.compaction import backoff
from recentd.actors.llm.errors import EndpointFault
from recentd.actors.runtime import clock
from recentd.actors.runtime.events import Monitor
from recentd.actors.writer.actor import Writer
from recentd.protocol.replies import Breaker
from recentd.storage.changes import BreakerNote
from recentd.storage.records import BreakerState


@attrs.define(eq=False)
class _Ticket:
    """One request's place in the queue."""

    explicit: bool  # a `compact` waits for it
    granted: trio.Event = attrs.Factory(trio.Event)
    faults_seen: int = 0  # how many faults the gate had counted when it was granted


class Gate:
    def __init__(
        self,
        slots: int,
        state: BreakerState,
        writer: Writer,
        monitor: Monitor,
        *,
        changed: Callable[[], None],
        opened: Callable[[], None],
    ) -> None:
        self.slots = slots
        self._state = state
        self.in_flight = 0
        self.successes = 0
        self._writer = writer
        self._monitor = monitor
        self._changed = changed  # the supervisor may now have something to schedule
        self._opened = opened
        self._faults = 0
        self._failed_at = 0.0
        self._probe: _Ticket | None = None
        # Conversations are served in rotation, one request each. An urgent one goes first, once.
        self._urgent: dict[str, deque[_Ticket]] = {}
        self._queued: dict[str, deque[_Ticket]] = {}

    @property
    def healthy(self) -> bool:
        return not self._state.failures

    @property
    def next_probe(self) -> float:
        """When the next request may be tried. `compact` skips our own long pauses, but never a Retry-After."""
        if any(tickets[0].explicit for tickets in self._urgent.values()):
            soonest = max(self._state.not_before, self._failed_at + backoff.FIRST_DELAY)
            return min(self._state.retry_at, soonest)
        return self._state.retry_at

    def breaker(self) -> Breaker:
        state = self._state
        retry_in = round(max(0.0, state.retry_at - clock.now()), 3)
        if self.healthy:
            return Breaker("closed", 0, 0.0, None)
        return Breaker("probing" if self._probe else "open", state.failures, retry_in, state.error)

    def prioritize(self, name: str) -> bool:
        """Moves a conversation's waiting requests to the urgent queue. False if it has none."""
        if name in self._queued:
            self._urgent[name] = self._queued.pop(name)
        return name in self._urgent

    @asynccontextmanager
    async def slot(self, name: str, *, urgent: bool = False, explicit: bool = False) -> AsyncIterator[None]:
        ticket = _Ticket(explicit)
        queue = self._urgent if name in self._urgent or (urgent and name not in self._queued) else self._queued
        queue.setdefault(name, deque()).append(ticket)
        self._advance()
        try:
            await ticket.granted.wait()
            self._monitor.counters["llm_requests"] += 1
            yield
        except EndpointFault as fault:
            self._note_fault(ticket, fault)
            raise
        except Exception:
            self._note_answer(ticket)  # the endpoint works; the fault is this input's
            raise
        else:
            self.successes += 1
            self._note_answer(ticket)
        finally:
            self._leave(name, ticket)
            self._advance()

    def grant(self) -> None:
        """Hands out every free slot, or the one probe when it is due."""
        while self.in_flight < self.slots and (queue := self._urgent or self._queued):
            name = next(iter(queue))
            if not self.healthy:
                if self._probe or clock.now() < self.next_probe:
                    return
                name = next((each for each, tickets in queue.items() if tickets[0].explicit), name)
                self._probe = queue[name][0]
            tickets = queue.pop(name)
            ticket = tickets.popleft()
            if tickets:
                self._queued[name] = tickets
            self.in_flight += 1
            ticket.faults_seen = self._faults
            ticket.granted.set()

    def _advance(self) -> None:
        self.grant()
        if not self.healthy:
            self._changed()

    def _leave(self, name: str, ticket: _Ticket) -> None:
        if ticket.granted.is_set():
            self.in_flight -= 1
            self._probe = None if self._probe is ticket else self._probe
            return
        queue = self._urgent if name in self._urgent else self._queued
        queue[name].remove(ticket)
        if not queue[name]:
            del queue[name]

    def _note_fault(self, ticket: _Ticket, fault: EndpointFault) -> None:
        new = ticket.faults_seen == self._faults or self.healthy
        self._faults += new
        self._failed_at = now = clock.now()
        self._set(
            backoff.after_endpoint_fault(self._state, str(fault), fault.retry_after, now, random.random(), new=new)
        )

    def _note_answer(self, ticket: _Ticket) -> None:
        # A request from before the fault says nothing about the endpoint now.
        if ticket is self._probe:
            self._set(BreakerState())

    def _set(self, state: BreakerState) -> None:
        was_healthy, self._state = self.healthy, state
        self._writer.note("breaker", BreakerNote(state))
        if was_healthy != self.healthy:
            self._monitor.publish("breaker", None, state=self.breaker().state, error=state.error)
            self._changed()
            if was_healthy:
                self._opened()


@attrs.define
class GateAccess:
    """One job's use of the gate, with counts of its requests and of their answers."""

    _gate: Gate
    _name: str
    _explicit: bool  # a `compact` waits for the job
    requests: int = 0
    answers: int = 0
    _urgent: bool = False
    _went_first: bool = False

    def prioritize(self) -> None:
        """The next request goes to the front of the queue. One that is running is kept."""
        if not self._urgent:
            self._urgent = True
            self._went_first = self._gate.prioritize(self._name)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        go_first = (self._urgent and not self._went_first) or (self._explicit and not self._gate.healthy)
        self._went_first = self._urgent
        async with self._gate.slot(self._name, urgent=go_first, explicit=self._explicit):
            self.requests += 1
            yield
            self.answers += 1
