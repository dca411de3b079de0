"""What a load test saw, in slices of time."""

import itertools
import math
from array import array
from collections.abc import Iterable

import attrs
from msgspec import Struct

from recentd.scripts.bench.numbers import percentile

_SLICES = 120
_SHORTEST_SLICE = 0.25


class Spread(Struct):
    least: float
    median: float
    p90: float
    p99: float
    most: float


class Point(Struct):
    time: float  # the middle of the slice
    turns_per_second: float
    degraded: float  # the share of replies
    latency_ms: Spread | None  # of the turns that were due in the slice
    tokens: Spread | None
    memory_mb: float | None  # of all daemons; None while one is down
    descriptors: int | None


@attrs.define
class Slice:
    latencies: "array[float]" = attrs.Factory(lambda: array("f"))
    tokens: "array[int]" = attrs.Factory(lambda: array("i"))
    degraded: int = 0
    memory_mb: float | None = None
    descriptors: int | None = None


class Timeline:
    def __init__(self, seconds: float) -> None:
        count = min(_SLICES, math.ceil(seconds / _SHORTEST_SLICE))
        self.width = seconds / count
        self.turns = self.degraded = 0
        self._slices = [Slice() for _ in range(count)]

    def at(self, moment: float) -> Slice:
        return self._slices[min(int(moment / self.width), len(self._slices) - 1)]

    def add(self, due: float, done: float, tokens: int, degraded: bool) -> None:
        self.at(due).latencies.append(1e3 * (done - due))
        answered = self.at(done)
        answered.tokens.append(tokens)
        answered.degraded += degraded
        self.turns += 1
        self.degraded += degraded

    def latency_ms(self) -> Spread | None:
        return _spread(itertools.chain.from_iterable(each.latencies for each in self._slices))

    def tokens(self) -> Spread | None:
        return _spread(itertools.chain.from_iterable(each.tokens for each in self._slices))

    def points(self) -> list[Point]:
        return [
            Point(
                time=round((number + 0.5) * self.width, 3),
                turns_per_second=round(len(each.tokens) / self.width, 1),
                degraded=round(each.degraded / max(1, len(each.tokens)), 4),
                latency_ms=_spread(each.latencies),
                tokens=_spread(each.tokens),
                memory_mb=each.memory_mb,
                descriptors=each.descriptors,
            )
            for number, each in enumerate(self._slices)
        ]


def _spread(values: Iterable[float]) -> Spread | None:
    ordered = sorted(values)
    return Spread(*(round(percentile(ordered, share), 3) for share in (0, 0.5, 0.9, 0.99, 1))) if ordered else None
