"""`recentd watch`."""

import click

from recentd.protocol import Client, Event
from recentd.scripts.cli.connect import json_option, with_client
from recentd.scripts.cli.text import as_json, label, local_time


@click.command("watch")
@click.argument("name", required=False)
@json_option
@with_client
def watch_command(client: Client, name: str | None, json_output: bool) -> None:
    """Print the events of one conversation, or of all, until Ctrl-C.

    A watcher that falls behind loses events, and gets a `lost` event in their place.
    """
    with client.watch(name) as events:
        click.echo("Watching. Ctrl-C ends it.", err=True)
        for event in events:
            click.echo(as_json(event) if json_output else _line(event))
    raise click.ClickException("the daemon has stopped")


def _line(event: Event) -> str:
    words = [local_time(event.time, "%H:%M:%S"), f"{event.kind:13}", label(event.conversation or "-")]
    details = (f"{key}={as_json(value).decode()}" for key, value in event.details.items() if value is not None)
    return "  ".join([*words, " ".join(details)]).rstrip()
