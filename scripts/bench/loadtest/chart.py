"""A load test's timeline as an SVG chart: stacked panels on one time axis, with the faults shaded."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from html import escape

import attrs

from recentd.scripts.bench.loadtest.cluster import FaultRecord
from recentd.scripts.bench.loadtest.runner import Result
from recentd.scripts.bench.loadtest.summary import outline
from recentd.scripts.bench.loadtest.timeline import Point
from recentd.scripts.cli.text import one_line

_WIDTH, _LEFT, _RIGHT, _TOP, _GAP, _BOTTOM = 960, 72, 932, 124, 48, 52
_CHAR_WIDTH = 7.2
_INK, _MUTED, _GRID = "#1f2933", "#66727f", "#e4e8ec"
_BLUE, _ORANGE, _GREY, _TEAL, _RED, _PURPLE = "#2563eb", "#ea7a0c", "#aab4bf", "#0d9488", "#dc2626", "#7c3aed"
_FAULTS = {
    "outage": ("model down", _RED),
    "slow": ("slow model", _ORANGE),
    "burst": ("burst", _BLUE),
    "kill": ("kill -9", _INK),
    "restart_database": ("database restart", _PURPLE),
}

Reading = Callable[[Point], float | None]


@attrs.frozen
class _Series:
    label: str
    colour: str
    value: Reading
    floor: Reading | None = None  # makes it a band
    dashed: bool = False


@attrs.frozen
class _Panel:
    title: str
    height: int
    series: Sequence[_Series]
    logarithmic: bool = False


def _spread(field: str, statistic: str) -> Reading:
    return lambda point: getattr(getattr(point, field), statistic, None)


def _panels(result: Result) -> list[_Panel]:
    latency = [
        _Series("slowest", _GREY, _spread("latency_ms", "most")),
        _Series("p99", _ORANGE, _spread("latency_ms", "p99")),
        _Series("median", _BLUE, _spread("latency_ms", "median")),
    ]
    window = [
        _Series("smallest to largest", _TEAL, _spread("tokens", "most"), floor=_spread("tokens", "least")),
        _Series("median", _TEAL, _spread("tokens", "median")),
        _Series("budget", _INK, lambda point: result.budget, dashed=True),
    ]
    turns = [
        _Series("degraded", _RED, lambda point: point.degraded * point.turns_per_second, floor=lambda point: 0),
        _Series("answered", _BLUE, lambda point: point.turns_per_second),
    ]
    resource_usage = [
        _Series("descriptors", _GREY, lambda point: point.descriptors),
        _Series("resident MB", _PURPLE, lambda point: point.memory_mb),
    ]
    since = "the intended send time" if result.scenario.rate else "sending"
    return [
        _Panel(f"Latency from {since}, ms", 180, latency, logarithmic=True),
        _Panel("Window, tokens", 140, window),
        _Panel("Turns a second", 80, turns),
        _Panel("Memory and descriptors", 80, resource_usage),
    ]


def chart(title: str, result: Result) -> str:
    seconds = result.scenario.seconds

    def x(moment: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * min(moment / seconds, 1)

    verdict = (f"Breached: {result.breached}", _RED) if result.breached else ("Every promise kept", _TEAL)
    shapes = [
        _text(_LEFT, 36, one_line(title), _INK, size=20, weight=600),
        _text(_LEFT, 58, f"{outline(result.scenario)}: {result.turns:,} turns", size=13),
        _text(_RIGHT, 36, *verdict, size=13, weight=600, anchor="end"),
        *_fault_labels(result.faults, x),
    ]
    top = _TOP
    for panel in _panels(result):
        shapes += _draw(panel, top, result, x)
        top += panel.height + _GAP
    bottom = top - _GAP
    ticks = [tick for tick in _ticks(seconds, 10) if tick <= seconds]
    shapes += [_text(x(tick), bottom + 20, f"{tick:g} s", anchor="middle") for tick in ticks]
    height = bottom + _BOTTOM
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="system-ui, Helvetica, Arial, sans-serif">',
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        *shapes,
        "</svg>",
    ])  # fmt: skip


def _fault_labels(marks: Sequence[FaultRecord], x: Callable[[float], float]) -> Iterator[str]:
    taken = 0.0
    for mark in marks:
        label, colour = _FAULTS[mark.kind]
        left, width = x(mark.start), max(2, x(mark.end) - x(mark.start))
        yield f'<rect x="{left:.1f}" y="89" width="{width:.1f}" height="4" rx="2" fill="{colour}"/>'
        at = min(max(left, taken), _WIDTH - _CHAR_WIDTH * len(label))
        yield _text(at, 83, label, colour, weight=600)
        taken = at + _CHAR_WIDTH * (len(label) + 3)


def _draw(panel: _Panel, top: int, result: Result, x: Callable[[float], float]) -> Iterator[str]:
    values = [value for series in panel.series for point in result.timeline if (value := series.value(point))] or [1]
    scale: Callable[[float], float] = float
    if panel.logarithmic:
        scale = math.log10
        lowest, highest = math.floor(scale(min(values))), math.floor(scale(max(values))) + 1
        ticks = [10.0**power for power in range(lowest, highest + 1)]
    else:
        ticks = _ticks(max(values), 4 if panel.height > 100 else 3)

    def y(value: float) -> float:
        share = (scale(max(value, ticks[0])) - scale(ticks[0])) / (scale(ticks[-1]) - scale(ticks[0]))
        return top + panel.height * (1 - share)

    def path(points: Sequence[Point], reading: Reading) -> str:
        return " ".join(f"{x(point.time):.1f},{y(reading(point) or 0):.1f}" for point in points)

    yield _text(_LEFT, top - 12, panel.title, _INK, size=13, weight=600)
    yield from _legend(panel.series, top - 12)
    for mark in result.faults:
        box = f'x="{x(mark.start):.1f}" y="{top}" width="{max(2, x(mark.end) - x(mark.start)):.1f}"'
        yield f'<rect {box} height="{panel.height}" fill="{_FAULTS[mark.kind][1]}" opacity="0.08"/>'
    for tick in ticks:
        yield f'<path d="M{_LEFT} {y(tick):.1f}H{_RIGHT}" stroke="{_GRID}"/>'
        yield _text(_LEFT - 8, y(tick) + 4, f"{tick:,.10g}", anchor="end")
    for series in panel.series:
        for points in _unbroken(result.timeline, series.value):
            line = path(points, series.value)
            if series.floor:
                yield f'<polygon points="{line} {path(points[::-1], series.floor)}" {_paint(series)}/>'
            else:  # the last point twice, so that one alone shows as a dot
                yield f'<polyline points="{line} {path(points[-1:], series.value)}" {_paint(series)}/>'


def _unbroken(points: Sequence[Point], reading: Reading) -> list[list[Point]]:
    runs = itertools.groupby(points, lambda point: reading(point) is not None)
    return [list(run) for present, run in runs if present]


def _legend(series: Sequence[_Series], baseline: int) -> Iterator[str]:
    right = float(_RIGHT)
    for each in reversed(series):
        left = right - _CHAR_WIDTH * len(each.label)
        yield _text(left, baseline, each.label)
        if each.floor:
            yield f'<rect x="{left - 22:.1f}" y="{baseline - 9}" width="16" height="10" {_paint(each)}/>'
        else:
            yield f'<path d="M{left - 22:.1f} {baseline - 4}h16" {_paint(each)}/>'
        right = left - 36


def _paint(series: _Series) -> str:
    if series.floor:
        return f'fill="{series.colour}" opacity="0.22"'
    pen = 'stroke-width="1" stroke-dasharray="5 4"' if series.dashed else 'stroke-width="1.6"'
    return f'fill="none" stroke="{series.colour}" {pen} stroke-linejoin="round" stroke-linecap="round"'


def _ticks(most: float, count: int) -> list[float]:
    """Round numbers from 0 to `most` or just beyond, in at most `count` steps."""
    power = 10.0 ** math.floor(math.log10(most / count))
    step = next(factor * power for factor in (1, 2, 2.5, 5, 10, 20) if factor * power * count >= most)
    return [step * number for number in range(math.ceil(most / step) + 1)]


def _text(
    x: float, y: float, text: str, colour: str = _MUTED, *, size: int = 12, weight: int = 400, anchor: str = "start"
) -> str:
    style = f'fill="{colour}" font-size="{size}" font-weight="{weight}" text-anchor="{anchor}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'
