"""`recentd prune`."""

import re
import sys
import time
from functools import partial

import click

from recentd.protocol import Client, Conflict
from recentd.protocol.replies import Listing
from recentd.scripts.cli.browse import listing_line
from recentd.scripts.cli.connect import listing, listings, prefix_option, with_client
from recentd.scripts.cli.parallel import in_parallel
from recentd.scripts.cli.terminal import progress
from recentd.scripts.cli.text import counted

_SECONDS_BY_UNIT = {"w": 604_800, "d": 86_400, "h": 3_600, "min": 60, "s": 1}
_SHOWN_BEFORE_ASKING = 10


@click.command("prune")
@click.option("--older-than", "age", metavar="AGE", required=True, help="Such as 12w, 90d, 36h, 45min or 30s.")
@prefix_option
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@with_client
def prune_command(client: Client, age: str, prefix: str, dry_run: bool, yes: bool) -> None:
    """Delete, for good, the conversations whose messages have not changed for AGE.

    One that changes while this runs is kept.
    """
    cutoff = time.time() - _seconds(age)
    old = [entry for entry in listings(client, prefix) if entry.updated < cutoff]
    if dry_run:
        for entry in old:
            click.echo(listing_line(entry))
        click.echo(f"Would delete {describe_amount(old)}.")
        return
    if old and not yes:
        confirm_deletion(old, "add --yes to do it, or --dry-run to list them")
    deleted = []
    with progress("Deleting", len(old)) as advance, in_parallel(partial(delete_if_unchanged, client), old) as results:
        for entry, gone in zip(old, results, strict=True):
            deleted += [entry] if gone else []
            advance(1)
    kept = f" Skipped {len(old) - len(deleted):,} that changed meanwhile." if len(deleted) < len(old) else ""
    click.echo(f"Deleted {describe_amount(deleted)}.{kept}")


def delete_if_unchanged(client: Client, entry: Listing) -> bool:
    # The guard on `seq` is atomic, but would miss a regenerated message.
    now = listing(client, entry.name)
    if now is None or now.updated != entry.updated:
        return False
    try:
        client.conversation(entry.name).delete(seq=entry.seq)
    except Conflict:
        return False
    return True


def _seconds(age: str) -> float:
    # No bare `m`: whoever means months would lose all but the last few minutes.
    match = re.fullmatch(rf"(\d+(?:\.\d+)?) ?({'|'.join(_SECONDS_BY_UNIT)})", age)
    if not match:
        raise click.UsageError(f"--older-than needs a number and a unit (w, d, h, min or s), such as 90d, not {age!r}")
    return float(match[1]) * _SECONDS_BY_UNIT[match[2]]


def confirm_deletion(old: list[Listing], advice: str) -> None:
    if not sys.stdin.isatty():
        raise click.ClickException(f"this would delete {describe_amount(old)}; {advice}")
    for entry in old[:_SHOWN_BEFORE_ASKING]:
        click.echo(listing_line(entry), err=True)
    if len(old) > _SHOWN_BEFORE_ASKING:
        click.echo(f"and {len(old) - _SHOWN_BEFORE_ASKING:,} more", err=True)
    if not click.confirm(f"Delete {describe_amount(old)} for good?", err=True):
        raise click.ClickException("nothing was deleted")


def describe_amount(entries: list[Listing]) -> str:
    return f"{counted(len(entries), 'conversation')} with {counted(sum(entry.seq for entry in entries), 'message')}"
