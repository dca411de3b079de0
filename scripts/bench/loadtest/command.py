"""`recentd loadtest`."""

from pathlib import Path

import click
from msgspec.structs import replace

from recentd.scripts.bench.loadtest.chart import chart
from recentd.scripts.bench.loadtest.runner import run_scenario
from recentd.scripts.bench.loadtest.scenario import RestartDatabase, load_scenario, shipped
from recentd.scripts.bench.loadtest.summary import outline, print_summary
from recentd.scripts.bench.options import measuring, out_option, store_option, write_result
from recentd.scripts.cli.terminal import display
from recentd.scripts.cli.text import as_json, one_line


@click.command("loadtest", epilog=f"The shipped scenarios are {', '.join(shipped())}.")
@click.argument("name", metavar="SCENARIO")
@click.option("--seconds", type=click.FloatRange(0.1, 1e6), help="Run this long, with the faults moved in proportion.")
@click.option("--transcript", type=click.Path(exists=True), help="Send this file's messages.")
@store_option
@click.option("--restart-command", metavar="COMMAND", help="A shell command that restarts that database.")
@out_option
def loadtest_command(
    name: str, seconds: float | None, transcript: str | None, store: str | None, restart_command: str | None, out: Path
) -> None:
    """Play SCENARIO, a TOML file or a shipped scenario's name, against a daemon of its own and a fake model.

    It checks the four promises as it goes, and exits with status 1 if one was breached.
    """
    scenario = load_scenario(name)
    scenario = replace(scenario, transcript=transcript or scenario.transcript).with_duration(
        seconds or scenario.seconds
    )
    restarts = any(isinstance(fault, RestartDatabase) for fault in scenario.faults)
    if (restarts or scenario.daemons > 1) and not store:
        raise click.UsageError(f"{name} needs PostgreSQL: give --store")
    if restarts and not restart_command:
        raise click.UsageError(f"{name} restarts the database: give --restart-command")
    title = Path(name).stem
    with measuring(out):
        display(*map(one_line, filter(None, (f"{title}: {outline(scenario)}", scenario.description))))
        result = run_scenario(scenario, store, restart_command)
    print_summary(result)
    write_result(out / f"{title}.json", as_json(result, indent=2))
    write_result(out / f"{title}.svg", chart(title, result).encode())
    if result.breached:
        raise click.ClickException(f"breached: {result.breached}")
