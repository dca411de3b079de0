"""`recentd list`, `search` and `jobs`."""

import heapq
import sys
from datetime import datetime

import click
import msgspec
from rich.text import Text

from recentd.protocol import Client, JobRecord
from recentd.protocol.limits import MAX_PAGE_ITEMS
from recentd.protocol.replies import Listing
from recentd.scripts.cli.connect import existing, json_option, listings, owner_option, prefix_option, with_client
from recentd.scripts.cli.owners import naming_gateway_owners
from recentd.scripts.cli.terminal import Cell, display, table
from recentd.scripts.cli.text import as_json, duration, label, local_time, one_line, span

RECENT_CONVERSATIONS = 50  # whose jobs are shown when none is named
_JOB_HEADERS = (
    "STARTED", "~CONVERSATION", "KIND", "MESSAGES", ">ATTEMPTS", ">REQUESTS", ">TOOK", ">IN", ">OUT", "~OUTCOME",
)  # fmt: skip
_OUTCOME_STYLES = {"merged": "green", "running": "cyan", "failed": "red"}


@click.command("list")
@prefix_option
@owner_option
@json_option
@with_client
@naming_gateway_owners
def list_command(client: Client, prefix: str, owner: str | None, json_output: bool) -> None:
    """List conversations by name, with when each last changed and how many messages it has."""
    if sys.stdout.isatty() and not json_output:
        click.secho(f"{'UPDATED':16}  {'MESSAGES':>8}  NAME", bold=True)
    # No table: the lines stream, and a name is never cut.
    for entry in listings(client, prefix, owner=owner):
        click.echo(as_json(entry) if json_output else listing_line(entry))


def listing_line(entry: Listing) -> str:
    return f"{local_time(entry.updated)}  {entry.seq:8}  {label(entry.name)}"


@click.command("search")
@click.argument("words", metavar="NAME WORDS...", nargs=-1, required=True)
@owner_option
@click.option("--limit", type=click.IntRange(1, 1_000), default=10, show_default=True, help="How many hits to show.")
@json_option
@with_client
@naming_gateway_owners
def search_command(client: Client, words: tuple[str, ...], owner: str | None, limit: int, json_output: bool) -> None:
    """Search a conversation's whole history, best match first. `recentd show NAME SEQ` prints a hit in full.

    With --owner, leave NAME out: all of that owner's conversations are searched.
    """
    if owner:
        hits = client.search(" ".join(words), owner=owner, limit=limit)
    elif len(words) > 1:
        hits = existing(client, words[0]).search(" ".join(words[1:]), limit=limit)
    else:
        raise click.UsageError("give the words to search for, after NAME or --owner")
    if json_output:
        for hit in hits:
            click.echo(as_json(hit))
    elif hits:
        first = 0 if owner else 1
        rows = [
            (label(hit.conversation), str(hit.seq), label(hit.time[:16]), one_line(hit.text))[first:] for hit in hits
        ]
        display(table(("~CONVERSATION", ">SEQ", "TIME", "~TEXT")[first:], rows, spare=["TIME"]))
    else:
        click.echo("No message matches.", err=True)


@click.command("jobs")
@click.argument("name", required=False)
@click.option(
    "--limit", type=click.IntRange(1, MAX_PAGE_ITEMS), default=20, show_default=True, help="How many to show."
)
@json_option
@with_client
def jobs_command(client: Client, name: str | None, limit: int, json_output: bool) -> None:
    """List summary jobs, newest first: of one conversation, or of the 50 that changed last.

    An attempt is one try at the whole summary. It takes several requests to the model if the text is long.
    """
    if name is None:
        recent = heapq.nlargest(RECENT_CONVERSATIONS, listings(client), key=lambda entry: entry.updated)
        jobs = [(entry.name, job) for entry in recent for job in client.conversation(entry.name).jobs(limit=limit)]
        jobs = heapq.nlargest(limit, jobs, key=lambda found: found[1].started)
    else:
        jobs = [(name, job) for job in existing(client, name).jobs(limit=limit)]
    if json_output:
        for chat, job in jobs:
            click.echo(as_json({"conversation": chat} | msgspec.structs.asdict(job)))
    elif jobs:
        headers = list(_JOB_HEADERS)
        rows = [_job_row(chat, job) for chat, job in jobs]
        if name is not None:
            headers, rows = headers[:1] + headers[2:], [row[:1] + row[2:] for row in rows]
        display(table(headers, rows, spare=("OUT", "IN", "REQUESTS", "ATTEMPTS", "TOOK", "STARTED", "KIND")))
    else:
        click.echo("No jobs yet.", err=True)


def _job_row(chat: str, job: JobRecord) -> list[Cell]:
    outcome = Text.assemble((job.outcome, _OUTCOME_STYLES.get(job.outcome, "dim")))
    if job.error:
        outcome.append(f": {one_line(job.error)}")
    tokens = (f"{job.usage.input:,}", f"{job.usage.output:,}") if job.usage else ("-", "-")
    took = "-" if job.outcome == "running" else duration(job.duration)
    started = local_time(datetime.fromisoformat(job.started).timestamp(), "%m-%d %H:%M:%S")
    counts = str(job.attempts), str(job.requests)
    return [started, label(chat), job.kind, span(*job.range), *counts, took, *tokens, outcome]
