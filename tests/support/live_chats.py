"""Conversations for tests that go through a real socket."""

import contextlib
import itertools
import threading

from tests.support.waiting import PATIENCE

BUDGET = 1_000
_numbers = itertools.count(100_000)  # of equal tokens, whatever ran before


def exchange(chat, words=30):
    """A user's message and the reply. Each is unique, and holds the conversation's name."""
    return [
        {"role": role, "content": f"{chat.name} says {next(_numbers)}:{' word' * words}"}
        for role in ("user", "assistant")
    ]


def talk_past(chat, fill):
    """Appends until the window is fuller than `fill`, and returns what was said."""
    said = []
    while not said or chat.status().gauge.fill <= fill:
        said += exchange(chat)
        chat.append(said[-2:])
    return said


def history(chat):
    return [entry.message for entry in chat.entries()]


def outcomes(chat):
    return [job.outcome for job in reversed(chat.jobs())]


@contextlib.contextmanager
def watching(client, name):
    with client.watch(name) as watch:
        alarm = threading.Timer(PATIENCE, watch.close)
        alarm.start()
        try:
            yield watch
        finally:
            alarm.cancel()


def next_event(watch, kind):
    return next(event for event in watch if event.kind == kind)
