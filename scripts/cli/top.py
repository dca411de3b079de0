"""`recentd top`."""

import sys
import time

import click
from rich.console import Group
from rich.live import Live
from rich.text import Text

from recentd.protocol import Client, StatusResult, Unavailable
from recentd.protocol.replies import Gauge
from recentd.scripts.cli.connect import socket_option
from recentd.scripts.cli.savings import savings_rows, share
from recentd.scripts.cli.status import describe_breaker, describe_counts, describe_usage
from recentd.scripts.cli.terminal import Cell, bar, display, make_console, table
from recentd.scripts.cli.text import duration, label, one_line

REFRESH_SECONDS = 1.0
_PATIENCE = 5.0
_HEADERS = ("~CONVERSATION", ">MESSAGES", ">TOKENS", ">BUDGET", "WINDOW", ">FILL", ">SENT", ">BILL", "STATE")
_SPARE = ("BUDGET", "SENT", "MESSAGES", "BILL", "WINDOW", "TOKENS")


@click.command("top")
@socket_option
def top_command(socket: str | None) -> None:
    """Show live conversations, jobs and the breaker until Ctrl-C. In a pipeline, print them once.

    SENT and BILL are shares of what sending the whole history each time would have come to.
    """
    with Client(socket, retry_for=0, timeout=_PATIENCE) as client:
        status = client.status()
        if not sys.stdout.isatty():
            display(_view(status, status))
            return
        with Live(console=make_console(), screen=True, auto_refresh=False, redirect_stdout=False) as live:
            live.update(_view(status, status), refresh=True)
            while True:
                time.sleep(REFRESH_SECONDS)
                try:
                    earlier, status = status, client.status()
                    live.update(_view(status, earlier), refresh=True)
                except Unavailable as error:
                    live.update(Text(one_line(error.message), "red"), refresh=True)


def _view(status: StatusResult, earlier: StatusResult) -> Group:
    lines: list[tuple[str, Cell]] = [
        ("recentd", f"{status.version}, up {duration(status.uptime)}, {label(status.summarizer)}"),
        ("breaker", describe_breaker(status.breaker)),
        ("now", describe_counts(status.levels)),
        ("per sec", describe_counts(_rates(status, earlier))),
        ("model", describe_usage(status.usage)),
        *savings_rows(status.savings),
    ]
    heading = [Text.assemble((f"{title:9}", "bold"), text, no_wrap=True, overflow="ellipsis") for title, text in lines]
    gauges = sorted(status.live, key=lambda gauge: (not gauge.degraded, not gauge.job, -gauge.fill, gauge.name))
    rows = [_row(gauge) for gauge in gauges]
    return Group(*heading, "", table(_HEADERS, rows, spare=_SPARE, wrap=False))


def _rates(status: StatusResult, earlier: StatusResult) -> dict[str, int]:
    elapsed = status.uptime - earlier.uptime
    if elapsed <= 0 or status.pid != earlier.pid:
        return {}
    return {name: round((count - earlier.counters.get(name, 0)) / elapsed) for name, count in status.counters.items()}


def _row(gauge: Gauge) -> list[Cell]:
    state = Text(" ").join([Text(*word) for word in _state(gauge)])
    numbers = (f"{number:,}" for number in (gauge.seq, gauge.tokens, gauge.budget))
    savings = gauge.savings
    shares = share(savings.sent, savings.whole), share(savings.bill, savings.whole_bill)
    return [label(gauge.name), *numbers, bar(gauge.fill, 16), f"{gauge.fill:.0%}", *shares, state]


def _state(gauge: Gauge) -> list[tuple[str, str]]:
    words = [("degraded", "red")] if gauge.degraded else []
    return [*words, (f"job:{gauge.job}", "cyan")] if gauge.job else words
