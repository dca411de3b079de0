"""`recentd quality`: how much of what matters reaches the context, beside a sliding window. It needs no model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table

from recentd.protocol import Client
from recentd.protocol.policy import MAX_BUDGET, MIN_BUDGET
from recentd.scripts.bench.quality.agents import measure_agents
from recentd.scripts.bench.quality.measure import Figure
from recentd.scripts.bench.quality.recall import measure_recall, read_locomo
from recentd.scripts.bench.quality.search import LARGE, SMALL, measure_quotations, measure_search
from recentd.scripts.cli.text import one_line
from recentd.scripts.fake_llm import FakeLLM, Reply
from recentd.scripts.testing.process import DaemonProcess
from recentd.scripts.transcripts import Unreadable, read_transcripts

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_BUDGET = click.IntRange(MIN_BUDGET, MAX_BUDGET)
_FORGETFUL = Reply(summary="The conversation went on for a while.")


@click.command("quality")
@click.option(
    "--agent", "agents", type=(_FILE, _BUDGET), multiple=True, metavar="FILE BUDGET",
    help="Replay transcripts with tool calls, and count the identifiers and user messages that stay in the context.",
)  # fmt: skip
@click.option(
    "--locomo", type=(_FILE, _BUDGET), multiple=True, metavar="FILE BUDGET",
    help="Ask the questions of a LoCoMo file, and count those whose evidence is all in the context.",
)  # fmt: skip
@click.option(
    "--search", "messages", type=click.IntRange(LARGE + SMALL), metavar="MESSAGES",
    help="Time searches in a store of this many generated messages.",
)  # fmt: skip
@click.option(
    "--quotations", type=_FILE, multiple=True, metavar="FILE",
    help="Search transcripts for their own messages, and count those that come first.",
)  # fmt: skip
@click.option("--embed-url", metavar="URL", help="An embeddings endpoint, to search by meaning as well.")
@click.option("--embed-model", metavar="NAME", help="The embedding model's name.")
@click.option("--store", metavar="URL", help="An empty PostgreSQL database to use instead of SQLite.")
def quality_command(
    agents: Sequence[tuple[Path, int]],
    locomo: Sequence[tuple[Path, int]],
    messages: int | None,
    quotations: Sequence[Path],
    **options: Any,
) -> None:
    """Measure what contexts keep and what search finds.

    Runs a daemon of its own, with a summariser that forgets everything.
    """
    if not (agents or locomo or messages or quotations):
        raise click.UsageError("give at least one of --agent, --locomo, --quotations and --search")
    try:
        replays = [(path, budget, list(read_transcripts([path]))) for path, budget in agents]
        quizzes = [(path, budget, read_locomo(path)) for path, budget in locomo]
        quoted = [(path, list(read_transcripts([path]))) for path in quotations]
    except Unreadable as error:
        raise click.ClickException(str(error)) from None

    console = Console(markup=False, highlight=False)
    with (
        FakeLLM(_FORGETFUL, record=False) as llm,
        DaemonProcess(llm_url=llm.url, llm_model="forgetful", **options) as daemon,
        Client(daemon.socket) as client,
        Console(stderr=True).status("Measuring") as status,
    ):
        for path, budget, transcripts in replays:
            calls = llm.count
            figures = measure_agents(client, transcripts, budget)
            console.print(_shares(f"{path.name} at {budget:,} tokens, {llm.count - calls:,} model calls", figures))
        for path, budget, samples in quizzes:
            for by_owner, how in (False, ""), (True, ", a conversation for each sitting"):
                figures = measure_recall(client, samples, budget, by_owner=by_owner)
                console.print(_shares(f"{path.name} at {budget:,} tokens{how}", figures))
        for path, transcripts in quoted:
            cases, found = measure_quotations(client, transcripts)
            console.print(f"{one_line(path.name)}: {found:,} of {cases:,} quotations find their message first")
        if messages:
            console.print(_timings(client, messages, status.update))


def _shares(title: str, figures: Sequence[Figure]) -> Table:
    table = _table(one_line(title), "In the context", "Cases", "Sliding window", "recentd")
    for figure in figures:
        shares = [f"{kept / figure.cases:.1%}" if figure.cases else "-" for kept in (figure.sliding, figure.recentd)]
        table.add_row(figure.name, f"{figure.cases:,}", *shares)
    return table


def _timings(client: Client, messages: int, progress: Callable[[str], None]) -> Table:
    table = _table(f"Search in a store of {messages:,} messages", "Conversation", "First search", "Median", "p95")
    for timing in measure_search(client, messages, progress):
        seconds = (timing.first, timing.median, timing.p95)
        table.add_row(timing.subject, *(f"{value * 1000:,.1f} ms" for value in seconds))
    return table


def _table(title: str, subject: str, *columns: str) -> Table:
    table = Table(subject, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, justify="right")
    return table
