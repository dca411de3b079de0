"""The command lines of `recentd loadtest` and `recentd compare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from recentd.actors.config import StartupError
from recentd.scripts.cli.text import as_json
from recentd.scripts.loadtest.compare.parts import PARTS, USUAL, compare
from recentd.scripts.transcripts import Unreadable

_out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="recentd-results",
    show_default=True,
    help="The folder for the results.",
)
_store_option = click.option("--store", metavar="URL", help="An empty PostgreSQL database, which is emptied again.")


@click.command("compare")
@click.argument("transcript", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)), help="Run this part. May be repeated.")
@click.option("--seconds", default=6.0, type=click.FloatRange(0.01, 3_600), show_default=True, help="For each side.")
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True, help="How often the sides alternate.")
@click.option(
    "--scale", default=1.0, type=click.FloatRange(0, 100, min_open=True), show_default=True,
    help="Multiplies the large sizes, such as 100,000 messages.",
)  # fmt: skip
@_store_option
@_out_option
def compare_command(
    transcript: Path | None,
    only: tuple[str, ...],
    seconds: float,
    rounds: int,
    scale: float,
    store: str | None,
    out: Path,
) -> None:
    """Measure every speed target, beside the peers, in one run.

    The text is cut from TRANSCRIPT, or else generated. The peers come with `pip install 'recentd[compare]'`.
    """
    with _measuring(out):
        parts = list(dict.fromkeys(only)) or USUAL
        report = compare(parts, transcript, seconds=seconds, rounds=rounds, scale=scale, store=store)
    _write(out / "compare.json", as_json(report, indent=2))


@contextmanager
def _measuring(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)  # now, so that no long run ends with nowhere to write
    try:
        yield
    except (StartupError, Unreadable) as error:
        raise click.ClickException(str(error)) from None


def _write(file: Path, content: bytes) -> None:
    file.write_bytes(content + b"\n")
    click.echo(f"Wrote {file}")
