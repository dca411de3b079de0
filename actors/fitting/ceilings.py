"""What a provider's "too long" teaches: for an hour, requests of that key and model are fitted smaller."""

from typing import NamedTuple

from recentd.actors.fitting.caches import Recent
from recentd.actors.runtime import clock
from recentd.protocol.gateway import History
from recentd.protocol.policy import MIN_BUDGET

_SHRINK = 0.7
_SECONDS = 3_600.0
_MIN_RATIO = 1.1  # to the prompt and tools: a lower ceiling was learnt from another kind of request
_REMEMBERED = 10_000


class _Ceiling(NamedTuple):
    tokens: int
    output_limit: int
    until: float


class Ceilings:
    def __init__(self) -> None:
        self._known: Recent[int, _Ceiling] = Recent(_REMEMBERED)

    def note(self, scope: str, refused: History, tokens: int) -> None:
        ceiling = _Ceiling(max(MIN_BUDGET, int(tokens * _SHRINK)), refused.output_limit, clock.now() + _SECONDS)
        self._known.put(hash((scope, refused.model)), ceiling)

    def lowered(self, budget: int, scope: str, history: History, overhead: int) -> int:
        ceiling = self._known.get(hash((scope, history.model)))
        if ceiling is None or clock.now() >= ceiling.until:
            return budget
        # The reply shares the model's window, so a request that asks for a shorter one has that much more room.
        tokens = ceiling.tokens + max(0, ceiling.output_limit - history.output_limit)
        return min(budget, tokens) if tokens > _MIN_RATIO * overhead else budget
