"""`recentd status`."""

import click
from rich.text import Text

from recentd.protocol import Client
from recentd.protocol.replies import Breaker, Usage
from recentd.scripts.cli.connect import json_option, with_client
from recentd.scripts.cli.savings import savings_rows
from recentd.scripts.cli.terminal import display, fields
from recentd.scripts.cli.text import as_json, duration, label, one_line


@click.command("status")
@json_option
@with_client
def status_command(client: Client, json_output: bool) -> None:
    """Show the daemon's health and counters. The exit status is 1 if it cannot be reached."""
    status = client.status()
    if json_output:
        click.echo(as_json(status, indent=2))
        return
    rows: list[tuple[str, str | Text]] = [
        ("recentd", f"{status.version}, pid {status.pid}, up {duration(status.uptime)}"),
        ("socket", label(str(client.socket))),
        ("store", label(status.store)),
        ("summarizer", label(status.summarizer)),
        ("breaker", describe_breaker(status.breaker)),
        ("now", describe_counts(status.levels)),
        ("totals", describe_counts(status.counters)),
        ("model", describe_usage(status.usage)),
        *savings_rows(status.savings),
    ]
    display(fields(rows))


def describe_breaker(breaker: Breaker) -> Text:
    if breaker.state == "closed":
        return Text("closed", "green")
    retry = f", next try in {duration(breaker.retry_in)}" if breaker.state == "open" else ""
    cause = f": {one_line(breaker.error)}" if breaker.error else ""
    return Text.assemble((breaker.state, "bold red"), f" (failures: {breaker.failures:,}{retry}){cause}")


def describe_counts(counts: dict[str, int]) -> str:
    """The counts that are not zero."""
    return ", ".join(f"{name}={count:,}" for name, count in counts.items() if count) or "nothing"


def describe_usage(usage: Usage) -> str:
    text = f"{usage.input:,} tokens in, {usage.output:,} out"
    if usage.cache_read or usage.cache_write:
        text += f" ({usage.cache_read:,} read from the cache, {usage.cache_write:,} written)"
    return text
