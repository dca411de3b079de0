"""Finds the command to run, and turns whatever stops it into one line and an exit status."""

import gc
import io
import signal
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from pkgutil import resolve_name
from typing import NoReturn

import click

from recentd.protocol.errors import RecentdError
from recentd.scripts.cli.text import one_line

# Only the command that runs is imported, so that `recentd status` does not pay for the daemon's libraries.
SECTIONS = {
    "Run": {
        "serve": ("cli.serve", "Run the daemon."),
        "run": ("cli.run.command", "Run a program with its model calls going through the gateway."),
        "mcp": ("cli.mcp", "Give an agent the history tools, over MCP."),
        "demo": ("cli.demo", "Watch a conversation being compacted. Needs no key and no file."),
        "check": ("cli.check", "Try the configured model with one real summary."),
    },
    "Look": {
        "status": ("cli.status", "Show the daemon's health and counters."),
        "top": ("cli.top", "Show live conversations, jobs and the breaker as they change."),
        "watch": ("cli.watch", "Print events as they happen."),
        "list": ("cli.browse", "List conversations."),
        "show": ("cli.show", "Show a conversation's window, or its messages."),
        "search": ("cli.browse", "Search a conversation's whole history."),
        "jobs": ("cli.browse", "List recent summary jobs."),
    },
    "Manage": {
        "import": ("cli.importing", "Store conversations from files."),
        "export": ("cli.exporting", "Write conversations to files."),
        "backup": ("cli.backup", "Copy a running daemon's store."),
        "system": ("cli.correct", "Replace a conversation's system prompt."),
        "memo": ("cli.correct", "Replace a wrong memo, or have the model write it again."),
        "redact": ("cli.erase", "Remove a text from conversations, for good."),
        "delete": ("cli.erase", "Delete a conversation, or all of an owner's."),
        "prune": ("cli.prune", "Delete conversations by age."),
        "call": ("cli.call", "Send one request: JSON in, JSON out."),
    },
    "Measure": {
        "replay": ("cli.replay", "Play transcripts as an application would."),
        "quality": ("bench.quality.command", "Measure what survives compaction."),
        "loadtest": ("bench.loadtest.command", "Measure throughput and latency."),
        "compare": ("bench.compare.command", "Compare the daemon with a baseline."),
    },
}
MODULES = {name: module for section in SECTIONS.values() for name, (module, _) in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in MODULES:
            command: click.Command = resolve_name(f"recentd.scripts.{MODULES[cmd_name]}:{cmd_name}_command")
            return command
        if ctx.resilient_parsing:
            return None
        near = get_close_matches(cmd_name, MODULES, n=1)
        advice = f"did you mean {near[0]!r}?" if near else "see `recentd --help`"
        raise click.UsageError(f"no command {cmd_name!r}; {advice}")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, MODULES))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), text) for name, (_, text) in section.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="recentd", message="recentd %(version)s")
def cli() -> None:
    """Keeps LLM conversations within a token budget, without stalling a turn or losing a message."""


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a locale may lack a conversation's characters
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a command cleans up, as after Ctrl-C
    status = run()
    gc.freeze()  # the collections at exit would take a tenth of a short command's time
    sys.exit(status)


def run(args: Sequence[str] | None = None) -> int:
    """Returns the exit status. Click itself exits quietly when the output's pipe is closed."""
    try:
        status = cli.main(args, prog_name="recentd", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        return _print_error(error.format_message(), error.exit_code)
    except RecentdError as error:
        return _print_error(error.message)
    except OSError as error:
        return _print_error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    except click.Abort:
        return 128 + signal.SIGINT
    return status if isinstance(status, int) else 0


def _print_error(message: str, status: int = 1) -> int:
    click.echo(f"recentd: {one_line(message)}", err=True)
    return status
