"""Callers that wait for a summary before they take their context. The actor goes on serving others meanwhile."""

import math
from collections.abc import Awaitable, Callable

import attrs
import trio

from recentd.actors.conversation.queries import ContextRequest
from recentd.actors.runtime.calls import Call
from recentd.protocol.errors import RecentdError


@attrs.frozen
class _Parked:
    call: Call
    request: ContextRequest
    deadline: float


class ParkedCalls:
    def __init__(self, nursery: trio.Nursery, wake: Callable[[], None]) -> None:
        self._nursery = nursery
        self._wake = wake
        self._parked: list[_Parked] = []
        self._alarm_at = math.inf

    def __bool__(self) -> bool:
        return bool(self._parked)

    def add(self, call: Call, request: ContextRequest, seconds: float) -> None:
        self._parked.append(_Parked(call, request, trio.current_time() + seconds))

    async def release(
        self, worth_waiting: Callable[[], bool], context: Callable[[ContextRequest], Awaitable[object]]
    ) -> None:
        """Answers those who need wait no longer, and sets an alarm for the next deadline."""
        for parked in list(self._parked):
            if worth_waiting() and trio.current_time() < parked.deadline:
                continue
            try:
                parked.call.answer(await context(parked.request))
            except RecentdError as error:
                parked.call.fail(error)
            self._parked.remove(parked)
        if self._parked and (deadline := min(parked.deadline for parked in self._parked)) < self._alarm_at:
            self._alarm_at = deadline
            self._nursery.start_soon(self._ring, deadline)

    def fail_all(self, error: RecentdError) -> None:
        for parked in self._parked:
            parked.call.fail(error)

    async def _ring(self, deadline: float) -> None:
        await trio.sleep_until(deadline)
        self._alarm_at = math.inf
        self._wake()
