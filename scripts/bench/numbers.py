"""Computing and printing the numbers that benchmarks report."""

from collections.abc import Sequence

MEGABYTE = 1_000_000


def quantity(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return number + (unit if unit in ("x", "%") else f" {unit}")


def percentile(ordered: Sequence[float], share: float) -> float:
    return ordered[min(len(ordered) - 1, int(share * len(ordered)))]
