"""`recentd backup`."""

from pathlib import Path

import click

from recentd.protocol import Client
from recentd.scripts.cli.connect import socket_option
from recentd.scripts.cli.text import label
from recentd.storage.sqlite.backup import backup
from recentd.storage.sqlite.file import FILE_NAME
from recentd.storage.store import CannotOpen


@click.command("backup")
@click.argument("to", metavar="FILE", type=click.Path(path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), help="A data folder to copy from, without asking a daemon.")
@socket_option
def backup_command(to: Path, data: Path | None, socket: str | None) -> None:
    """Copy the SQLite store to a new FILE, as of one instant, while the daemon goes on serving.

    To restore it, copy FILE into an empty folder as recentd.db, and run `recentd serve --data` with that folder.
    """
    if not to.parent.is_dir():
        raise click.ClickException(f"there is no folder {to.parent}")
    try:
        backup((data or _data_of(socket)) / FILE_NAME, to)
    except CannotOpen as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Backed up {to.stat().st_size / 1e6:,.1f} MB to {label(str(to))}.")


def _data_of(socket: str | None) -> Path:
    with Client(socket) as client:
        status = client.status()
    if status.store.startswith("postgres") and "://" in status.store:
        raise click.ClickException("this daemon's store is PostgreSQL; use pg_dump, or `recentd export`")
    return Path(status.data)
