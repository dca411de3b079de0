"""`recentd demo`."""

import sys
import time

import click
from rich.text import Text

from recentd.protocol import Client, Context, Conversation
from recentd.protocol.messages import Message, read
from recentd.scripts.cli import demo_conversation
from recentd.scripts.cli.playback import Turn, play
from recentd.scripts.cli.terminal import bar, display, fields, make_console
from recentd.scripts.cli.text import one_line, span
from recentd.scripts.testing.process import DaemonProcess
from recentd.scripts.transcripts import Transcript

BUDGET = 1_600
_SHOWN_IDENTIFIERS = 24
_PAUSE = 0.12  # between turns, for a person to follow


@click.command("demo")
def demo_command() -> None:
    """Play a conversation through a daemon of its own, and show the window rising and stepping down.

    It needs no key, no file and no network, and leaves nothing behind.
    """
    messages = demo_conversation.conversation()
    rule = next(seq for seq, message in enumerate(messages, 1) if message["content"] == demo_conversation.RULE)
    display(
        Text(f"An agent tracks down double charges, within a budget of {BUDGET:,} tokens.", "bold"),
        "Each line is a context that it sends to its model. The built-in digest writes the summaries.",
        "",
    )
    with DaemonProcess(budget=BUDGET) as daemon, Client(daemon.socket) as client:
        chat = client.conversation("demo")
        turns = []
        for turn in play(chat, Transcript("demo", messages, pins=[rule])):
            _display_turn(turn, messages[turn.context.seq - 1])
            turns.append(turn)
            _let_the_model_answer(chat)
        _display_kept(chat, chat.context(), messages, turns)


def _let_the_model_answer(chat: Conversation) -> None:
    """A real model takes seconds to answer, and that is when summaries are made."""
    if sys.stdout.isatty():
        time.sleep(_PAUSE)
    while chat.status().gauge.job:
        time.sleep(0.005)


def _display_turn(turn: Turn, newest: Message) -> None:
    context, width = turn.context, min(make_console().width, 120)
    reading = read(newest)
    if turn.extends is False:
        note = Text("▼ stepped down: a memo replaces older rounds", "bold cyan")
    elif reading.role == "tool":
        note = Text(f"tool: {one_line(reading.results[0].text)}", "dim")
    else:
        note = Text(f"user: {one_line(reading.text)}")
    line = Text.assemble(f"{context.seq:3} ", bar(context.tokens / BUDGET, width // 4), f" {context.tokens:5,}  ", note)
    line.truncate(width, overflow="ellipsis")
    display(line)


def _display_kept(chat: Conversation, context: Context, messages: list[Message], turns: list[Turn]) -> None:
    status = chat.status()
    shown = "\n".join(read(message).text for message in context.messages)
    kept = [
        (title, text)
        for title, text in (("task", demo_conversation.TASK), ("pinned", demo_conversation.RULE))
        if text in shown
    ]
    unshown = len(status.ledger) - _SHOWN_IDENTIFIERS
    kept += [
        ("ledger", "  ".join(status.ledger[:_SHOWN_IDENTIFIERS]) + (f"  and {unshown} more" if unshown > 0 else "")),
        ("memo", status.memo or ""),
        ("verbatim", f"messages {span(status.start, context.seq)}"),
    ]
    display("", Text(f"What the model gets after {context.seq} messages, in {context.tokens:,} tokens", "bold cyan"))
    display(fields(kept))

    same = sum(entry.message == message for entry, message in zip(chat.entries(), messages, strict=True))
    found = [
        ("found", f"message {hit.seq}: {one_line(hit.text)}")
        for hit in chat.search(demo_conversation.QUESTION, limit=1)
    ]
    facts = [
        ("stored", f"{same} of {len(messages)} messages, unchanged"),
        ("largest", f"{max(turn.context.tokens for turn in turns):,} tokens, of {len(turns)} contexts"),
        ("search", demo_conversation.QUESTION),
    ]
    display("", Text("What is on disk", "bold cyan"), fields([*facts, *found]))
    display("", "Next: `recentd serve`, or `recentd replay FILE` with a transcript of your own.")
