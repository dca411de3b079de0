"""What the `loadtest` and `compare` commands share: two options, and writing to the folder of results."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from recentd.actors.config import StartupError
from recentd.scripts.transcripts import Unreadable

out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="recentd-results",
    show_default=True,
    help="The folder for the results.",
)
store_option = click.option("--store", metavar="URL", help="An empty PostgreSQL database, which is emptied again.")


@contextmanager
def measuring(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)  # now, so that no long run ends with nowhere to write
    try:
        yield
    except (StartupError, Unreadable) as error:
        raise click.ClickException(str(error)) from None


def write_result(file: Path, content: bytes) -> None:
    file.write_bytes(content + b"\n")
    click.echo(f"Wrote {file}")
