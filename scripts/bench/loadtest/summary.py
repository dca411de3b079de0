"""A load test's result, for the terminal."""

from rich.text import Text

from recentd.scripts.bench.environment import describe
from recentd.scripts.bench.loadtest.runner import Result
from recentd.scripts.bench.loadtest.scenario import Scenario
from recentd.scripts.bench.numbers import quantity
from recentd.scripts.cli.terminal import Cell, display, fields, table
from recentd.scripts.cli.text import counted, one_line


def outline(scenario: Scenario) -> str:
    pace = f"a turn every {1 / scenario.rate:.3g} s each" if scenario.rate else "turns back to back"
    daemons = f", {scenario.daemons} daemons" if scenario.daemons > 1 else ""
    conversations = counted(scenario.conversations, "conversation")
    return f"{conversations}, {pace}, {scenario.latency:g} s summariser{daemons}, {scenario.seconds:g} s"


def print_summary(result: Result) -> None:
    unsent = f"; {result.unsent:,} more were due but not sent" if result.unsent else ""
    rows = [("Turns", f"{result.turns:,} ({result.turns / result.scenario.seconds:,.0f} a second){unsent}")]
    if (latency := result.latency_ms) and (tokens := result.tokens):
        shown = {"median": latency.median, "p90": latency.p90, "p99": latency.p99, "most": latency.most}
        rows += [
            ("Latency", ", ".join(f"{name} {quantity(value, 'ms')}" for name, value in shown.items())),
            ("Window", f"median {tokens.median:,.0f} tokens, most {tokens.most:,.0f}, of {result.budget:,}"),
            ("Degraded", f"{result.degraded / result.turns:.1%} of replies"),
        ]
    rows.append(("Model", counted(result.model_requests, "request")))
    for title, unit, values in (
        ("Memory", " MB", [point.memory_mb for point in result.timeline if point.memory_mb]),
        ("Descriptors", "", [point.descriptors for point in result.timeline if point.descriptors]),
    ):
        if values:
            course = {"first": values[0], "halfway": values[len(values) // 2], "last": values[-1], "most": max(values)}
            rows.append((title, ", ".join(f"{name} {value:,.0f}{unit}" for name, value in course.items())))
    if result.faults:
        rows.append(("Faults", ", ".join(f"{one.kind} {one.start:.1f} to {one.end:.1f} s" for one in result.faults)))
    rows.append(("Machine", describe(result.machine)))

    verdicts: list[list[Cell]] = [
        [one.promise, f"{one.checks:,}", Text(f"NO ({one.breaches:,})", "bold red") if one.breaches else _KEPT]
        for one in result.promises
    ]
    examples = [f"{one.promise}: {one_line(example)}" for one in result.promises for example in one.examples]
    display("", fields(rows), "", table(("promise", ">checks", "kept"), verdicts), "", *examples)


_KEPT = Text("yes", "green")
