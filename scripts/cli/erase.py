"""`recentd delete` and `redact`."""

import contextlib
import sys

import click

from recentd.actors.fitting.identity import is_unnamed, trunk_of
from recentd.protocol import Client, NotFound, RecentdError
from recentd.protocol.replies import Listing
from recentd.scripts.cli.connect import listings, named_or_owned, owner_option, with_client
from recentd.scripts.cli.owners import naming_gateway_owners
from recentd.scripts.cli.parallel import in_parallel
from recentd.scripts.cli.prune import confirm_deletion, describe_amount
from recentd.scripts.cli.text import counted, label, one_line, read_text


@click.command("delete")
@click.argument("name", required=False)
@owner_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@with_client
@naming_gateway_owners
def delete_command(client: Client, name: str | None, owner: str | None, yes: bool) -> None:
    """Delete a conversation, or all of an owner's, for good. Backups and exports keep their copies.

    A conversation that has a name in the gateway goes with its branches.
    """
    chosen = named_or_owned(client, name, owner)
    branches = _branches(client, name) if name else []
    if name and branches and not is_unnamed(name):  # without a name, a branch may be another person's conversation
        chosen, branches = branches + chosen, []
    if not yes:
        confirm_deletion(chosen, "add --yes to do it")

    def delete(entry: Listing) -> Listing:
        with contextlib.suppress(NotFound):
            client.conversation(entry.name).delete()
        return entry

    with in_parallel(delete, chosen) as deleted:
        click.echo(f"Deleted {describe_amount(list(deleted))}.")
    if name and branches:
        click.echo(
            f"Copies of its messages may remain in {counted(len(branches), 'other conversation')} with the same "
            f"opening; see `recentd list --prefix {label(name)}`.",
            err=True,
        )


def _branches(client: Client, name: str) -> list[Listing]:
    """If `name` is a trunk in the gateway, those of its branches that have the same owner."""
    if trunk_of(name) != name:
        return []

    def owner_of(conversation: str) -> str | None:
        return client.conversation(conversation).status().policy.owner

    owner = owner_of(name)
    found = [entry for entry in listings(client, f"{name}~", owner=owner) if trunk_of(entry.name) == name]
    return found if owner else [entry for entry in found if owner_of(entry.name) is None]


@click.command("redact", context_settings={"allow_extra_args": True})
@click.argument("name", required=False)
@owner_option
@with_client
@naming_gateway_owners
def redact_command(client: Client, name: str | None, owner: str | None) -> None:
    """Replace a text everywhere in a conversation, or in all of an owner's, for good.

    The text comes from standard input, or from a prompt that does not show it. It is never an argument, which shell
    history and `ps` would keep. Backups and exports keep their copies.
    """
    if click.get_current_context().args:  # click's own complaint would repeat the text
        raise click.UsageError("give the text on standard input or at the prompt, not as an argument")
    chosen = named_or_owned(client, name, owner)
    if sys.stdin.isatty():
        text = click.prompt("Text to remove", hide_input=True, confirmation_prompt=True, err=True)
    else:
        text = read_text(sys.stdin.buffer)
    counts, failures = [], 0
    for entry in chosen:
        try:
            counts.append(client.conversation(entry.name).redact(text))
        except RecentdError as error:
            if len(chosen) == 1:
                raise
            failures += 1
            click.echo(f"{label(entry.name)}: {one_line(error.message)}", err=True)
    found = f"{sum(map(bool, counts)):,} of {counted(len(counts), 'conversation')}"
    click.echo(f"Replaced {counted(sum(counts), 'occurrence')} in the messages of {found}.")
    if failures:
        raise click.ClickException(f"{counted(failures, 'conversation')} may still hold the text")
