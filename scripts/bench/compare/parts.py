"""Runs the chosen parts, and prints each as it ends."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.text import Text

from recentd.scripts.bench.compare import busy, gateway, neighbours, ops, routes, size, speed
from recentd.scripts.bench.compare.bench import Bench, versions
from recentd.scripts.bench.compare.figures import Figure
from recentd.scripts.bench.corpus import sized
from recentd.scripts.bench.environment import describe, empty_database, machine, model_process
from recentd.scripts.bench.numbers import quantity
from recentd.scripts.cli.terminal import Cell, display, progress, table
from recentd.scripts.cli.text import counted, one_line

_ALL: list[Callable[[Bench], Iterator[Figure]]] = [
    *(speed.alone, speed.throughput, speed.single, speed.paced, speed.outage, speed.postgres),
    *(size.memory, size.startup, size.disk, size.long, size.reopen, size.reload),
    *(busy.indexing, busy.pipelined, neighbours.neighbours, ops.ops, routes.routes, gateway.gateway),
]
PARTS = {part.__name__: part for part in _ALL}
USUAL = [name for name in PARTS if name != "alone"]


def compare(
    parts: Sequence[str], transcript: Path | None, *, seconds: float, rounds: int, scale: float, store: str | None
) -> dict[str, Any]:
    corpus, facts = sized(transcript), machine()
    text = transcript.name if transcript else "generated"
    display(describe(facts), f"text: {one_line(text)}; {seconds:g} s a side, in {counted(rounds, 'round')}")
    results: dict[str, list[Figure]] = {}
    with empty_database(store), model_process() as model, contextlib.ExitStack() as stack:
        bench = Bench(corpus, model, stack, seconds, rounds, scale, store)
        for name in parts:
            began = time.monotonic()
            with progress(name, None):
                results[name] = list(PARTS[name](bench))
            title = Text.assemble((name, "bold cyan"), f": {PARTS[name].__doc__} ({time.monotonic() - began:.0f} s)")
            headers = ("measure", ">figure", ">target", "met", "~notes")
            display("", title, table(headers, [_row(figure) for figure in results[name]]))
    judged = [figure.met for figures in results.values() for figure in figures if figure.target]
    display("", f"Targets: {judged.count(True)} met, {judged.count(False)} missed, {judged.count(None)} not measured.")
    settings = {"text": text, "seconds": seconds, "rounds": rounds, "scale": scale}
    return {"machine": facts, "peers": versions(), **settings, "parts": results}


def _row(figure: Figure) -> list[Cell]:
    verdicts: dict[bool | None, Cell] = {True: Text("yes", "green"), False: Text("NO", "bold red"), None: ""}
    value = "-" if figure.value is None else quantity(figure.value, figure.unit)
    return [figure.measure, value, figure.target, verdicts[figure.met], figure.note]
