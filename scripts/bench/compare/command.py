"""`recentd compare`."""

from pathlib import Path

import click

from recentd.scripts.bench.compare.parts import PARTS, USUAL, compare
from recentd.scripts.bench.options import measuring, out_option, store_option, write_result
from recentd.scripts.cli.text import as_json


@click.command("compare")
@click.argument("transcript", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)), help="Run this part. May be repeated.")
@click.option("--seconds", default=6.0, type=click.FloatRange(0.01, 3_600), show_default=True, help="For each side.")
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True, help="How often the sides alternate.")
@click.option(
    "--scale", default=1.0, type=click.FloatRange(0, 100, min_open=True), show_default=True,
    help="Multiplies the large sizes, such as 100,000 messages.",
)  # fmt: skip
@store_option
@out_option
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
    with measuring(out):
        parts = list(dict.fromkeys(only)) or USUAL
        report = compare(parts, transcript, seconds=seconds, rounds=rounds, scale=scale, store=store)
    write_result(out / "compare.json", as_json(report, indent=2))
