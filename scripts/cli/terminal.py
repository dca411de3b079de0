"""Tables, bars and progress. Nothing here reads markup, and a pipe gets plain, unwrapped lines."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len
from rich.console import Console, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

Cell = str | Text

_PIPED_WIDTH = 100_000
_GAP = 2
_LEAST_TEXT_WIDTH = 16


def make_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)


def display(*renderables: RenderableType) -> None:
    console = make_console()
    with console.capture() as capture:
        for renderable in renderables:
            console.print(renderable)
    print("\n".join(line.rstrip(" ") for line in capture.get().splitlines()), flush=True)


def fields(rows: Iterable[tuple[str, Cell]]) -> Table:
    """Labels and their values, which wrap."""
    grid = Table.grid(padding=(0, _GAP, 0, 0))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def table(
    headers: Sequence[str], rows: Sequence[Sequence[Cell]], *, spare: Sequence[str] = (), wrap: bool = True
) -> Table:
    """A header that starts with `>` aligns right; one that starts with `~` is free text, which wraps or is cut.

    The `spare` columns are left out, first to last, while the terminal is too narrow.
    """
    widths = {}
    for index, header in enumerate(headers):
        width = max([cell_len(header.lstrip(">~")), *(cell_len(str(row[index])) for row in rows)])
        widths[index] = min(width, _LEAST_TEXT_WIDTH) if header.startswith("~") else width
    available = make_console().width
    for title in spare:
        if sum(widths.values()) + _GAP * (len(widths) - 1) > available:
            del widths[[header.lstrip(">~") for header in headers].index(title)]

    result = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style="bold")
    for index in widths:
        header = headers[index]
        free = header.startswith("~")
        justify: JustifyMethod = "right" if header.startswith(">") else "left"
        result.add_column(header.lstrip(">~"), justify=justify, no_wrap=not free, overflow="fold")
    for row in rows:
        result.add_row(*(row[index] if wrap else _unwrapped(row[index]) for index in widths))
    return result


def _unwrapped(cell: Cell) -> Text:
    return Text.assemble(cell, no_wrap=True, overflow="ellipsis")


def bar(share: float, width: int) -> Text:
    filled = min(width, max(0, round(share * width)))
    colour = "green" if share < 0.6 else "yellow" if share < 0.8 else "red"
    full, empty = "█·" if sys.stdout.encoding.lower().startswith("utf") else "#."
    return Text.assemble((full * filled, colour), (empty * (width - filled), "dim"))


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function that advances a bar, from any thread. The bar is drawn only if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda steps: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(title, total=total)
        yield lambda steps: bars.advance(task, steps)
