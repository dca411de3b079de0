"""SVG charts: panels of lines, stacked on one horizontal axis."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import Generic, TypeVar

import attrs

from recentd.scripts.cli.text import one_line

_WIDTH, _LEFT, _RIGHT, _TOP, _GAP, _BOTTOM = 960, 72, 932, 124, 48, 52
_MARKS_HEIGHT = 20
_CHAR_WIDTH = 7.2
INK, _MUTED, _GRID = "#1f2933", "#66727f", "#e4e8ec"
BLUE, ORANGE, GREY, TEAL, RED, PURPLE = "#2563eb", "#ea7a0c", "#aab4bf", "#0d9488", "#dc2626", "#7c3aed"

P = TypeVar("P")  # a point on the axis
Reading = Callable[[P], float | None]


@attrs.frozen
class Series(Generic[P]):
    label: str
    colour: str
    value: Reading[P]
    floor: Reading[P] | None = None  # makes it a band
    dashed: bool = False


@attrs.frozen
class Panel(Generic[P]):
    title: str
    height: int
    series: Sequence[Series[P]]
    logarithmic: bool = False


@attrs.frozen
class Axis(Generic[P]):
    points: Sequence[P]
    position: Callable[[P], float]
    end: float
    label: str  # the format of a tick

    def x(self, position: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * min(position / self.end, 1)


@attrs.frozen
class Mark:
    """A shaded stretch of the axis."""

    start: float
    end: float
    label: str
    colour: str


def svg(
    title: str,
    subtitle: str,
    verdict: tuple[str, str],
    axis: Axis[P],
    panels: Sequence[Panel[P]],
    marks: Sequence[Mark] = (),
    note: str = "",
) -> str:
    """`verdict` is a text and its colour."""
    shapes = [
        _text(_LEFT, 36, one_line(title), INK, size=20, weight=600),
        _text(_LEFT, 58, one_line(subtitle), size=13),
        _text(_RIGHT, 36, *verdict, size=13, weight=600, anchor="end"),
        *_mark_labels(marks, axis.x),
    ]
    top = _TOP if marks else _TOP - _MARKS_HEIGHT
    for panel in panels:
        shapes += _draw(panel, top, axis, marks)
        top += panel.height + _GAP
    bottom = top - _GAP
    ticks = [tick for tick in _ticks(axis.end, 10) if tick <= axis.end]
    shapes += [_text(axis.x(tick), bottom + 20, axis.label.format(tick), anchor="middle") for tick in ticks]
    shapes += [_text(_LEFT, bottom + _BOTTOM - 10, note)] if note else []
    height = bottom + _BOTTOM
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="system-ui, Helvetica, Arial, sans-serif">',
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        *shapes,
        "</svg>",
    ])  # fmt: skip


def _mark_labels(marks: Sequence[Mark], x: Callable[[float], float]) -> Iterator[str]:
    taken = 0.0
    for mark in marks:
        label, colour = mark.label, mark.colour
        left, width = x(mark.start), max(2, x(mark.end) - x(mark.start))
        yield f'<rect x="{left:.1f}" y="89" width="{width:.1f}" height="4" rx="2" fill="{colour}"/>'
        at = min(max(left, taken), _WIDTH - _CHAR_WIDTH * len(label))
        yield _text(at, 83, label, colour, weight=600)
        taken = at + _CHAR_WIDTH * (len(label) + 3)


def _draw(panel: Panel[P], top: int, axis: Axis[P], marks: Sequence[Mark]) -> Iterator[str]:
    x = axis.x
    values = [value for series in panel.series for point in axis.points if (value := series.value(point))] or [1]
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

    def path(points: Sequence[P], reading: Reading[P]) -> str:
        return " ".join(f"{x(axis.position(point)):.1f},{y(reading(point) or 0):.1f}" for point in points)

    yield _text(_LEFT, top - 12, panel.title, INK, size=13, weight=600)
    yield from _legend(panel.series, top - 12)
    for mark in marks:
        box = f'x="{x(mark.start):.1f}" y="{top}" width="{max(2, x(mark.end) - x(mark.start)):.1f}"'
        yield f'<rect {box} height="{panel.height}" fill="{mark.colour}" opacity="0.08"/>'
    for tick in ticks:
        yield f'<path d="M{_LEFT} {y(tick):.1f}H{_RIGHT}" stroke="{_GRID}"/>'
        yield _text(_LEFT - 8, y(tick) + 4, f"{tick:,.10g}", anchor="end")
    for series in panel.series:
        for points in _unbroken(axis.points, series.value):
            line = path(points, series.value)
            if series.floor:
                yield f'<polygon points="{line} {path(points[::-1], series.floor)}" {_paint(series)}/>'
            else:  # the last point twice, so that one alone shows as a dot
                yield f'<polyline points="{line} {path(points[-1:], series.value)}" {_paint(series)}/>'


def _unbroken(points: Sequence[P], reading: Reading[P]) -> list[list[P]]:
    runs = itertools.groupby(points, lambda point: reading(point) is not None)
    return [list(run) for present, run in runs if present]


def _legend(series: Sequence[Series[P]], baseline: int) -> Iterator[str]:
    right = float(_RIGHT)
    for each in reversed(series):
        left = right - _CHAR_WIDTH * len(each.label)
        yield _text(left, baseline, each.label)
        if each.floor:
            yield f'<rect x="{left - 22:.1f}" y="{baseline - 9}" width="16" height="10" {_paint(each)}/>'
        else:
            yield f'<path d="M{left - 22:.1f} {baseline - 4}h16" {_paint(each)}/>'
        right = left - 36


def _paint(series: Series[P]) -> str:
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
