"""One line of the comparison."""

from typing import Literal

from msgspec import Struct

from recentd.scripts.bench.numbers import quantity

Unit = Literal["x", "%", "ms", "s", "MB", "turns/s"]


class Figure(Struct, omit_defaults=True):
    measure: str
    value: float | None  # None: not measured, and `note` says why
    unit: Unit
    note: str = ""
    at_least: float | None = None
    at_most: float | None = None
    rounds: list[float] = []  # of which `value` is the median
    baseline: float | None = None  # the same on a small input
    met: bool | None = None  # None: no target, or not measured

    def __post_init__(self) -> None:
        if self.value is not None and self.at_least is not None:
            self.met = self.value >= self.at_least
        if self.value is not None and self.at_most is not None:
            self.met = self.value <= self.at_most

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"≥ {quantity(self.at_least, self.unit)}"
        return "" if self.at_most is None else f"≤ {quantity(self.at_most, self.unit)}"
