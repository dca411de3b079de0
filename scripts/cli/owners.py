"""The gateway keeps an owner apart for each API key, so `--owner` alone does not reach all of a person's data."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import click
import msgspec

from recentd.protocol import Client, NotFound
from recentd.protocol.limits import MAX_NAME_CHARS
from recentd.protocol.replies import Names
from recentd.scripts.cli.text import label

_GATEWAY = "gw/"


def naming_gateway_owners(command: Callable[..., None]) -> Callable[..., None]:
    """After its work, the command fails if the gateway has the same owner, who may be someone else there."""

    @functools.wraps(command)
    def checked(*, client: Client, owner: str | None, **values: Any) -> None:
        others = []
        if owner and not owner.startswith(_GATEWAY):
            names = (scope + owner for scope in _scopes(client))
            others = [name for name in names if len(name) <= MAX_NAME_CHARS and _first(client, owner=name)]
        try:
            command(client=client, owner=owner, **values)
        except NotFound:
            if not others:
                raise
        if others:
            options = ", ".join(f"--owner {label(other)}" for other in others)
            raise click.ClickException(f"this left out the owner's conversations in the gateway; run it with {options}")

    return checked


def _scopes(client: Client) -> Iterator[str]:
    after = None
    while name := _first(client, conversation=_GATEWAY, after=after):
        scope, slash, _ = name.removeprefix(_GATEWAY).partition("/")
        if slash:
            yield f"{_GATEWAY}{scope}/"
        after = f"{_GATEWAY}{scope}/\U0010ffff" if slash else name


def _first(client: Client, **fields: str | None) -> str | None:
    return next(iter(msgspec.convert(client.call("list", limit=1, **fields), Names).names), None)
