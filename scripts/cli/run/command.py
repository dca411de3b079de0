"""`recentd run`."""

import contextlib
import os
import secrets
from pathlib import Path

import click

from recentd.actors.config import Config, StartupError
from recentd.protocol import Client
from recentd.protocol.errors import RecentdError
from recentd.protocol.policy import MAX_BUDGET, MIN_BUDGET
from recentd.scripts.cli.run import SOCKET_VARIABLE
from recentd.scripts.cli.run.daemon import private_daemon
from recentd.scripts.cli.run.environment import ANTHROPIC, OPENAI, through_gateway, upstream
from recentd.scripts.cli.run.program import exit_like, run_program
from recentd.scripts.cli.savings import CAVEAT, describe_savings
from recentd.scripts.cli.text import counted, one_line
from recentd.scripts.testing.process import DaemonProcess

_DEFAULTS = Config()


@click.command("run", context_settings={"allow_interspersed_args": False, "show_default": True})
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--budget", type=click.IntRange(MIN_BUDGET, MAX_BUDGET), default=_DEFAULTS.http_budget, metavar="N",
    envvar="RECENTD_HTTP_BUDGET", show_envvar=True, help="The tokens of a whole request, tools included.",
)  # fmt: skip
@click.option("--upstream-openai", metavar="URL", help="In place of OPENAI_BASE_URL, or of OpenAI itself.")
@click.option("--upstream-anthropic", metavar="URL", help="In place of ANTHROPIC_BASE_URL, or of Anthropic itself.")
@click.option(
    "--data", default=str(_DEFAULTS.data), metavar="PATH", envvar="RECENTD_DATA", show_envvar=True,
    help="Conversations are kept in its folder `runs`.",
)  # fmt: skip
def run_command(
    command: tuple[str, ...], budget: int, upstream_openai: str | None, upstream_anthropic: str | None, data: str
) -> None:
    """Run COMMAND with its calls to OpenAI and Anthropic going through a gateway, and print what that saved.

    The gateway sends them where they would have gone. RECENTD_LLM_* variables choose a model for the summaries, as
    for `recentd serve`; without them the built-in digest is used.
    """
    if "" in (data, upstream_openai, upstream_anthropic):  # an unset shell variable must not quietly mean the default
        raise click.UsageError("--data, --upstream-openai and --upstream-anthropic need a value")
    token = secrets.token_hex(16)
    try:
        with private_daemon(
            Path(data).expanduser().absolute(),
            http_port=0,
            http_scope="single",
            http_token=token,
            http_budget=budget,
            upstream_openai=upstream_openai or upstream(OPENAI, os.environ),
            upstream_anthropic=upstream_anthropic or upstream(ANTHROPIC, os.environ),
        ) as daemon:
            environment = through_gateway(os.environ, daemon.http_url, token)
            try:
                status = run_program(command, environment | {SOCKET_VARIABLE: str(daemon.socket)})
            except OSError as error:
                _say(f"{command[0]}: {error.strerror}")
                status = 127 if isinstance(error, FileNotFoundError) else 126
            else:
                _report(daemon)
    except StartupError as error:
        raise click.ClickException(str(error).removeprefix("recentd: ")) from None
    exit_like(status)


def _report(daemon: DaemonProcess) -> None:
    try:
        with Client(daemon.socket, retry_for=0) as client:
            status = client.status()
    except RecentdError:
        _say("the gateway stopped early: " + daemon.log.strip().rpartition("\n")[2])
        return
    if status.savings.requests:
        _say(f"sent {describe_savings(status.savings)}. {CAVEAT}")
        _say(f"the history is in {daemon.data}")
    elif status.counters.get("gateway_requests"):
        _say("no request was shortened or stored")
    else:
        _say("no request came through the gateway; does the program read OPENAI_BASE_URL or ANTHROPIC_BASE_URL?")
    if skipped := status.counters.get("gateway_skipped"):
        _say(f"{counted(skipped, 'request')} could not be fitted, and went on unchanged")


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        click.echo(f"recentd: {one_line(text)}", err=True)
