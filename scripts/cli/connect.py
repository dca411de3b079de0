"""What the commands that talk to a daemon share."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from recentd.protocol import Client, Conversation, NotFound
from recentd.protocol.replies import Listing, Names

T = TypeVar("T")

json_option = click.option("--json", "json_output", is_flag=True, help="Print JSON.")
prefix_option = click.option("--prefix", default="", help="Only conversations whose names start with this.")


def _not_empty(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    if value == "":  # an unset shell variable must not quietly mean everyone
        raise click.UsageError("--owner needs a name")
    return value


owner_option = click.option("--owner", callback=_not_empty, help="The conversations whose policy has this `owner`.")


def socket_option(command: Callable[..., T]) -> Callable[..., T]:
    """Adds `--socket` and `--config`, and calls the command with the `socket` that `recentd serve` would take."""

    @click.option("--socket", metavar="PATH", envvar="RECENTD_SOCKET", show_envvar=True, help="The daemon's socket.")
    @click.option("--config", metavar="FILE", envvar="RECENTD_CONFIG", show_envvar=True, help="The daemon's TOML file.")
    @functools.wraps(command)
    def located(*args: Any, socket: str | None, config: str | None, **values: Any) -> T:
        if "" in (socket, config):  # an unset shell variable must not quietly mean another daemon
            raise click.UsageError("--socket and --config need a path")
        if config and not socket:
            from recentd.scripts.cli.options import socket_in  # most commands need not pay for this import

            socket = socket_in(Path(config))
        return command(*args, socket=socket, **values)

    return located


def with_client(command: Callable[..., T]) -> Callable[..., T]:
    """Adds `--socket` to a click command, and calls it with `client` in its place."""

    @functools.wraps(command)
    def connected(*args: Any, socket: str | None, **values: Any) -> T:
        with Client(socket) as client:
            return command(*args, client=client, **values)

    return socket_option(connected)


def listings(
    client: Client, prefix: str = "", page_size: int | None = None, *, owner: str | None = None
) -> Iterator[Listing]:
    after = None
    while True:
        result = client.call(
            "list", conversation=prefix or None, owner=owner, after=after, limit=page_size, details=True
        )
        page = msgspec.convert(result, Names)
        yield from page.details or ()
        if not page.more:
            return
        after = page.names[-1]


def listing(client: Client, name: str) -> Listing | None:
    """One conversation's line of the list. Unlike `status`, this does not load it."""
    first = next(listings(client, name, page_size=1), None)
    return first if first and first.name == name else None


def required_listing(client: Client, name: str) -> Listing:
    if found := listing(client, name):
        return found
    raise NotFound(f"there is no conversation named {name!r}; see `recentd list`")


def named_or_owned(client: Client, name: str | None, owner: str | None) -> list[Listing]:
    if (name is None) == (owner is None):
        raise click.UsageError("give either NAME or --owner")
    if name is not None:
        return [required_listing(client, name)]
    if found := list(listings(client, owner=owner)):
        return found
    raise NotFound(f"no conversation has the owner {owner!r}")


def existing(client: Client, name: str) -> Conversation:
    """The daemon reads an unknown name as an empty conversation, which would hide a typing error."""
    return client.conversation(required_listing(client, name).name)
