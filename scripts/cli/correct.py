"""`recentd system` and `memo`."""

from typing import IO

import click

from recentd.protocol import Client
from recentd.scripts.cli.connect import existing, with_client
from recentd.scripts.cli.text import label, read_text, visible


@click.command("system")
@click.argument("name")
@click.argument("file", type=click.File("rb"))
@with_client
def system_command(client: Client, name: str, file: IO[bytes]) -> None:
    """Replace a conversation's system prompt with the text in FILE. `-` is standard input. The memo stays."""
    existing(client, name).system({"role": "system", "content": read_text(file)})
    click.echo(f"Replaced the system prompt of {label(name)}.")


@click.command("memo")
@click.argument("name")
@click.option("--replace", "file", metavar="FILE", type=click.File("rb"), help="Use this text; `-` is standard input.")
@click.option("--redo", is_flag=True, help="Have the model write it again.")
@click.option("--instructions", metavar="TEXT", help="With --redo: what the model should do better.")
@with_client
def memo_command(client: Client, name: str, file: IO[bytes] | None, redo: bool, instructions: str | None) -> None:
    """Print a conversation's memo, after replacing or redoing it if asked. No message leaves the window for that."""
    if file and redo:
        raise click.UsageError("give either --replace or --redo")
    if instructions is not None and not redo:
        raise click.UsageError("--instructions needs --redo")
    chat = existing(client, name)
    if chat.status().memo is None:
        raise click.ClickException(f"{name!r} has no memo yet")
    if file or redo:
        outcome = chat.compact(redo=True, summary=read_text(file) if file else None, instructions=instructions)
        if outcome != "merged":
            why = "the conversation changed meanwhile" if outcome == "moot" else "it covers no stored message"
            raise click.ClickException(f"the memo is as it was: {why}")
    click.echo(visible(chat.status().memo or ""))
