"""The command lines of `recentd loadtest` and `recentd compare`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from msgspec.structs import replace

from recentd.actors.config import StartupError
from recentd.scripts.bench.compare.parts import PARTS, USUAL, compare
from recentd.scripts.bench.loadtest.chart import chart
from recentd.scripts.bench.loadtest.play import play
from recentd.scripts.bench.loadtest.scenario import RestartDatabase, load_scenario, shipped
from recentd.scripts.bench.loadtest.summary import outline, print_summary
from recentd.scripts.cli.terminal import display
from recentd.scripts.cli.text import as_json, one_line
from recentd.scripts.transcripts import Unreadable

_out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="recentd-results",
    show_default=True,
    help="The folder for the results.",
)
_store_option = click.option("--store", metavar="URL", help="An empty PostgreSQL database, which is emptied again.")


@click.command("loadtest", epilog=f"The shipped scenarios are {', '.join(shipped())}.")
@click.argument("name", metavar="SCENARIO")
@click.option("--seconds", type=click.FloatRange(0.1, 1e6), help="Run this long, with the faults moved in proportion.")
@click.option("--transcript", type=click.Path(exists=True), help="Send this file's messages.")
@_store_option
@click.option("--restart-command", metavar="COMMAND", help="A shell command that restarts that database.")
@_out_option
def loadtest_command(
    name: str, seconds: float | None, transcript: str | None, store: str | None, restart_command: str | None, out: Path
) -> None:
    """Play SCENARIO, a TOML file or a shipped scenario's name, against a daemon of its own and a fake model.

    It checks the four promises as it goes, and exits with status 1 if one was breached.
    """
    scenario = load_scenario(name)
    scenario = replace(scenario, transcript=transcript or scenario.transcript).lasting(seconds or scenario.seconds)
    restarts = any(isinstance(fault, RestartDatabase) for fault in scenario.faults)
    if (restarts or scenario.daemons > 1) and not store:
        raise click.UsageError(f"{name} needs PostgreSQL: give --store")
    if restarts and not restart_command:
        raise click.UsageError(f"{name} restarts the database: give --restart-command")
    title = Path(name).stem
    with _measuring(out):
        display(*map(one_line, filter(None, (f"{title}: {outline(scenario)}", scenario.description))))
        result = play(scenario, store, restart_command)
    print_summary(result)
    _write(out / f"{title}.json", as_json(result, indent=2))
    _write(out / f"{title}.svg", chart(title, result).encode())
    if result.breached:
        raise click.ClickException(f"breached: {result.breached}")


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
