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
from recentd.storage.records import BreakerNote, BreakerState


@attrs.define(eq=False)
class _Ticket:
    explicit: bool
    granted: trio.Event = attrs.Factory(trio.Event)
    failures_seen: int = 0  # `Gate.faults` when it was granted


class Gate:
    def __init__(
        self,
        slots: int,
        outage: BreakerState,
        writer: Writer,
        monitor: Monitor,
        *,
        changed: Callable[[], None],
        opened: Callable[[], None],
    ) -> None:
        self.slots = slots
        self.outage = outage
        self.in_flight = 0
        self.successes = 0
        self._writer = writer
        self._monitor = monitor
        self._changed = changed  # the supervisor may now have something to schedule
        self._opened = opened
        self._faults = 0
        self._failed_at = 0.0
        self._probe: _Ticket | None = None
        # Conversations take turns, a request each. One that is hurried goes first, once.
        self._hurried: dict[str, deque[_Ticket]] = {}
        self._queued: dict[str, deque[_Ticket]] = {}

    @property
    def healthy(self) -> bool:
        return not self.outage.failures

    @property
    def next_probe(self) -> float:
        """An explicit `compact` need not sit out a long pause of ours, only one that the endpoint asked for."""
        if any(tickets[0].explicit for tickets in self._hurried.values()):
            soonest = max(self.outage.not_before, self._failed_at + backoff.FIRST_PAUSE)
            return min(self.outage.retry_at, soonest)
        return self.outage.retry_at

    def breaker(self) -> Breaker:
        outage = self.outage
        retry_in = round(max(0.0, outage.retry_at - clock.now()), 3)
        if self.healthy:
            return Breaker("closed", 0, 0.0, None)
        return Breaker("probing" if self._probe else "open", outage.failures, retry_in, outage.error)

    def hurry(self, name: str) -> bool:
        """Moves a conversation's waiting requests ahead of the unhurried, if it has any."""
        if name in self._queued:
            self._hurried[name] = self._queued.pop(name)
        return name in self._hurried

    @asynccontextmanager
    async def slot(self, name: str, *, hurried: bool = False, explicit: bool = False) -> AsyncIterator[None]:
        ticket = _Ticket(explicit)
        line = self._hurried if name in self._hurried or (hurried and name not in self._queued) else self._queued
        line.setdefault(name, deque()).append(ticket)
        self._advance()
        try:
            await ticket.granted.wait()
            self._monitor.counters["llm_requests"] += 1
            yield
        except EndpointFault as fault:
            self._note_fault(ticket, fault)
            raise
        except Exception:
            self._note_answer(ticket)  # it did answer, though not to this input's liking
            raise
        else:
            self.successes += 1
            self._note_answer(ticket)
        finally:
            self._leave(name, ticket)
            self._advance()

    def grant(self) -> None:
        """Hands out every free slot, or the one probe when it is due."""
        while self.in_flight < self.slots and (line := self._hurried or self._queued):
            name = next(iter(line))
            if not self.healthy:
                if self._probe or clock.now() < self.next_probe:
                    return
                name = next((each for each, tickets in line.items() if tickets[0].explicit), name)
                self._probe = line[name][0]
            tickets = line.pop(name)
            ticket = tickets.popleft()
            if tickets:
                self._queued[name] = tickets
            self.in_flight += 1
            ticket.failures_seen = self._faults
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
        line = self._hurried if name in self._hurried else self._queued
        line[name].remove(ticket)
        if not line[name]:
            del line[name]

    def _note_fault(self, ticket: _Ticket, fault: EndpointFault) -> None:
        new = ticket.failures_seen == self._faults or self.healthy
        self._faults += new
        self._failed_at = now = clock.now()
        self._set(
            backoff.after_endpoint_fault(self.outage, str(fault), fault.retry_after, now, random.random(), new=new)
        )

    def _note_answer(self, ticket: _Ticket) -> None:
        # A request from before the fault says nothing about the endpoint now.
        if ticket is self._probe:
            self._set(BreakerState())

    def _set(self, outage: BreakerState) -> None:
        was_healthy, self.outage = self.healthy, outage
        self._writer.note("outage", BreakerNote(outage))
        if was_healthy != self.healthy:
            self._monitor.publish("breaker", None, state=self.breaker().state, error=outage.error)
            self._changed()
            if was_healthy:
                self._opened()


@attrs.define
class Access:
    """One job's way through the gate, and how its requests fared."""

    _gate: Gate
    _name: str
    _explicit: bool  # a `compact` waits for the job
    requests: int = 0
    answers: int = 0
    _hurried: bool = False
    _jumped: bool = False

    def hurry(self) -> None:
        """The next request goes to the front of the queue. One that is running is kept."""
        if not self._hurried:
            self._hurried = True
            self._jumped = self._gate.hurry(self._name)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        jump = (self._hurried and not self._jumped) or (self._explicit and not self._gate.healthy)
        self._jumped = self._hurried
        async with self._gate.slot(self._name, hurried=jump, explicit=self._explicit):
            self.requests += 1
            yield
            self.answers += 1
