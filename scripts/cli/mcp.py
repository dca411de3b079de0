"""`recentd mcp`."""

import os
from importlib.util import find_spec

import click

from recentd.scripts.cli.connect import socket_option
from recentd.scripts.cli.run import SOCKET_VARIABLE


@click.command("mcp")
@click.argument("names", nargs=-1)
@socket_option
def mcp_command(names: tuple[str, ...], socket: str | None) -> None:
    """Serve the history tools over MCP, on standard input and output.

    They read only the conversations NAMES, with the gateway's branches of them. Inside `recentd run` leave NAMES out:
    they then read the conversations of that run.
    """
    if not names and not (socket := os.environ.get(SOCKET_VARIABLE)):
        raise click.UsageError(f"name a conversation, or start this inside `recentd run` and pass on {SOCKET_VARIABLE}")
    if "" in names:
        raise click.UsageError("a conversation's name cannot be empty")
    if not find_spec("mcp"):
        raise click.ClickException("this needs `pip install 'recentd[mcp]'`")
    from recentd.scripts.cli.mcp_server import serve

    serve(socket, names)
