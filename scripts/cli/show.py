"""`recentd show`."""

import re
import sys
from collections.abc import Iterator
from itertools import groupby
from textwrap import indent

import click
from msgspec.structs import replace
from rich.text import Text

from recentd.protocol import Client, Context, Conversation, ConversationStatus, HistoryEntry, NotFound
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.unfolding import unfolded
from recentd.protocol.requests import MAX_SEQ
from recentd.scripts.cli.connect import existing, json_option, with_client
from recentd.scripts.cli.savings import savings_rows
from recentd.scripts.cli.standing import stretches
from recentd.scripts.cli.terminal import Cell, bar, display, fields, table
from recentd.scripts.cli.text import as_json, counted, label, one_line, span, visible

_PAGE = 1_000
_CONTEXT_FIELDS = ("tokens", "budget", "degraded", "recalled", "messages")


@click.command("show")
@click.argument("name")
@click.argument("seqs", metavar="[SEQ]", required=False)
@click.option("--at", metavar="SEQ", type=click.IntRange(1, MAX_SEQ), help="As it was when this was the last message.")
@json_option
@with_client
def show_command(client: Client, name: str, seqs: str | None, at: int | None, json_output: bool) -> None:
    """Show a conversation's window: its parts and their tokens, the memo, and what is pending and why.

    With SEQ, print stored messages in full instead: one (12), a range (12-20), or all from one on (12-).

    With --at, print the context that the model was given then, and where each message stood: verbatim, clipped,
    summarised or gone. With both, print only where the messages of SEQ stood.
    """
    first, last = _range(seqs) if seqs is not None else (0, 0)
    chat = existing(client, name)
    if at is not None:
        _display_past(chat.context(at=at), (first, last) if seqs else None, json_output)
    elif seqs is not None:
        for entry in _entries(chat, first, last):
            click.echo(as_json(entry) if json_output else _message(entry.seq, entry.message, entry.time))
    elif json_output:  # this gets pasted into reports, and a short text can be guessed from its hash
        click.echo(as_json(replace(chat.status(), redactions=[]), indent=2))
    else:
        _display_window(chat.status())
    if name.startswith("gw/") and seqs is None:
        click.echo(
            "The tokens include the client's system prompt and tools, which the gateway does not store.", err=True
        )


def _display_window(status: ConversationStatus) -> None:
    budget = status.gauge.budget
    parts: list[list[Cell]] = [
        [part.replace("_", " "), f"{tokens:,}", bar(tokens * status.scale / budget, 20)]
        for part, tokens in status.parts.items()
        if tokens
    ]
    display(fields(_facts(status)))
    if parts:
        display("", table(("PART", ">TOKENS", "OF THE BUDGET"), parts, spare=["OF THE BUDGET"]))
    if status.ledger:
        display("", Text("LEDGER", "bold"), one_line("  ".join(status.ledger)))
    if status.memo:
        display("", Text("MEMO", "bold"), visible(status.memo))


def _display_past(context: Context, seqs: tuple[int, int] | None, json_output: bool) -> None:
    first, last = seqs or (1, context.seq)
    if first > context.seq:
        raise NotFound(f"message {first} came after message {context.seq}")
    stood = stretches(context, first, min(last, context.seq))
    if json_output:
        served = {field: getattr(context, field) for field in _CONTEXT_FIELDS if not seqs}
        click.echo(as_json({"seq": context.seq, "stood": stood} | served, indent=2))
        return
    spans: dict[str, list[str]] = {}
    for stretch in stood:
        spans.setdefault(stretch.place, []).append(span(stretch.first, stretch.last))
    rows = [(place, ", ".join(found)) for place, found in spans.items()]
    if seqs:
        display(fields(rows))
        return
    size = f"{context.tokens:,} of {context.budget:,} tokens{'; degraded' if context.degraded else ''}"
    display(fields([("context", f"after message {context.seq}: {size}"), *rows, ("recalled", _recalled(context))]), "")
    for number, message in enumerate(context.messages, 1):
        click.echo(_message(f"#{number}", message))


def _recalled(context: Context) -> str:
    if not context.recalled:
        return "nothing"
    parts = []
    for name, sources in groupby(context.recalled, lambda source: source.conversation):
        runs = (list(run) for _, run in groupby(enumerate(each.seq for each in sources), lambda at: at[1] - at[0]))
        parts.append(f"{', '.join(span(run[0][1], run[-1][1]) for run in runs)} of {label(name)}")
    return f"{'; '.join(parts)} (sent too, but not counted or shown here)"


def _facts(status: ConversationStatus) -> Iterator[tuple[str, Cell]]:
    gauge = status.gauge
    yield "name", label(gauge.name)
    yield "stored", counted(gauge.seq, "message")
    scaled = f", scaled by {status.scale:.2f}" if status.scale != 1 else ""
    yield "window", f"{gauge.tokens:,} of {gauge.budget:,} tokens{scaled}; {gauge.fill:.0%} of the room is used"
    if gauge.seq:
        yield "verbatim", span(max(status.start, 1), gauge.seq) if status.start <= gauge.seq else "nothing"
    if status.memo:
        yield "memo", f"covers {span(1, status.covered)}" if status.covered else "from before message 1"
    if status.pins:
        yield "pinned", ", ".join(map(str, status.pins))
    if status.pending:
        yield "pending", Text(f"{span(*status.pending)} left the window with no summary yet (degraded)", "red")
    if status.waiting_for:
        yield "waiting", one_line(status.waiting_for)
    if gauge.job:
        yield "job", f"{gauge.job}, running"
    if status.failures:
        advice = "; a dead letter, which `compact` reopens" if status.dead_letter else ""
        yield "failures", Text(f"{status.failures} on this input{advice}", "red")
    chosen = ", ".join(f"{key}={as_json(value).decode()}" for key, value in status.choices.items())
    yield "policy", chosen or "the daemon's defaults"
    yield from savings_rows(gauge.savings)


def _range(seqs: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})(?:(-|\.\.)(\d{1,9})?)?", seqs)
    if match:
        first = int(match[1])
        last = int(match[3] or sys.maxsize) if match[2] else first
        if 1 <= first <= last:
            return first, last
    raise click.UsageError(f"{seqs!r} is no message number or range, such as 12, 12-20 or 12-; the first is 1")


def _entries(chat: Conversation, first: int, last: int) -> Iterator[HistoryEntry[Message]]:
    after = first - 1
    while after < last:
        page = chat.history(after=after, limit=min(_PAGE, last - after))
        if not page.entries and after < first:
            raise NotFound(f"{chat.name!r} has no message {first}")
        yield from page.entries
        if not page.more:
            return
        after = page.entries[-1].seq


def _message(number: int | str, message: Message, time: str = "") -> str:
    reading = unfolded(read(message))
    speaker = f"{reading.role} ({label(reading.name)})" if reading.name else reading.role
    body = [
        *(f"[result of {result.call_id}]\n{result.text}" for result in reading.results),
        reading.text,
        *(f"[{media.kind}]" for media in reading.media),
        *(f"[call {call.id}] {call.name} {call.arguments}" for call in reading.calls),
    ]
    heading = click.style(f"{number}  {speaker}  {label(time)}".rstrip(), bold=True)
    # Indented, so that no message can pass for the heading of another.
    text = indent(visible("\n".join(filter(None, body))), "    ")
    return f"{heading}\n{text}\n"
