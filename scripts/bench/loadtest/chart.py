"""A load test's timeline as an SVG chart, with the faults shaded."""

from collections.abc import Callable

from recentd.scripts.bench.loadtest.runner import Result
from recentd.scripts.bench.loadtest.summary import outline
from recentd.scripts.bench.loadtest.timeline import Point
from recentd.scripts.chart import BLUE, GREY, INK, ORANGE, PURPLE, RED, TEAL, Axis, Mark, Panel, Series, svg

_FAULTS = {
    "outage": ("model down", RED),
    "slow": ("slow model", ORANGE),
    "burst": ("burst", BLUE),
    "kill": ("kill -9", INK),
    "restart_database": ("database restart", PURPLE),
}


def chart(title: str, result: Result) -> str:
    axis = Axis(result.timeline, lambda point: point.time, result.scenario.seconds, "{:g} s")
    marks = [Mark(fault.start, fault.end, *_FAULTS[fault.kind]) for fault in result.faults]
    verdict = (f"Breached: {result.breached}", RED) if result.breached else ("Every promise kept", TEAL)
    return svg(title, f"{outline(result.scenario)}: {result.turns:,} turns", verdict, axis, _panels(result), marks)


def _spread(field: str, statistic: str) -> Callable[[Point], float | None]:
    return lambda point: getattr(getattr(point, field), statistic, None)


def _panels(result: Result) -> list[Panel[Point]]:
    latency = [
        Series[Point]("slowest", GREY, _spread("latency_ms", "most")),
        Series[Point]("p99", ORANGE, _spread("latency_ms", "p99")),
        Series[Point]("median", BLUE, _spread("latency_ms", "median")),
    ]
    window = [
        Series[Point]("smallest to largest", TEAL, _spread("tokens", "most"), floor=_spread("tokens", "least")),
        Series[Point]("median", TEAL, _spread("tokens", "median")),
        Series[Point]("budget", INK, lambda point: result.budget, dashed=True),
    ]
    turns = [
        Series[Point]("degraded", RED, lambda point: point.degraded * point.turns_per_second, floor=lambda point: 0),
        Series[Point]("answered", BLUE, lambda point: point.turns_per_second),
    ]
    resource_usage = [
        Series[Point]("descriptors", GREY, lambda point: point.descriptors),
        Series[Point]("resident MB", PURPLE, lambda point: point.memory_mb),
    ]
    since = "the intended send time" if result.scenario.rate else "sending"
    return [
        Panel(f"Latency from {since}, ms", 180, latency, logarithmic=True),
        Panel("Window, tokens", 140, window),
        Panel("Turns a second", 80, turns),
        Panel("Memory and descriptors", 80, resource_usage),
    ]
