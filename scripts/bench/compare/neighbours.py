"""The part that asks what one caller's heavy work costs everybody else."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from recentd.protocol import Client
from recentd.scripts.bench.compare.bench import CONVERSATIONS, Bench, Trial
from recentd.scripts.bench.compare.figures import Figure
from recentd.scripts.bench.compare.long_store import LONG, long_store, query
from recentd.scripts.bench.compare.speed import PACE
from recentd.scripts.bench.environment import PREFIX
from recentd.scripts.bench.numbers import MEGABYTE, quantity
from recentd.scripts.cli.importer import Importer, Stopped
from recentd.scripts.cli.text import counted
from recentd.scripts.transcripts import Transcript

Work = Callable[[Client, int, threading.Event], object]  # the client, the repetition, and when to give up


def neighbours(bench: Bench) -> Iterator[Figure]:
    """What heavy work, repeated without a pause, adds to the p99 of 64 conversations at 4 turns a second"""
    store, size, unindexed = long_store(bench), bench.scaled(10 * MEGABYTE), bench.scaled(2_000)
    prose = " ".join(message["content"] for turn in bench.corpus.ring for message in turn).encode()
    large = {"role": "user", "content": (prose * (size // len(prose) + 1))[:size].decode(errors="ignore")}
    history = bench.corpus.messages(0, store.messages // 2)

    def append(client: Client, number: int, _: threading.Event) -> None:
        client.conversation(f"{PREFIX}large-{number}").append(large)

    def bring_in(client: Client, number: int, stop: threading.Event) -> None:
        with contextlib.suppress(Stopped):
            Importer(client, lambda _: None, stop).store(Transcript(f"{PREFIX}import-{number}", history))

    def search(client: Client, number: int, _: threading.Event) -> None:
        client.conversation(LONG).search(query(bench, number))

    def first_search(client: Client, number: int, _: threading.Event) -> None:
        chat = client.conversation(f"{PREFIX}unindexed-{number}")
        chat.append(history[:unindexed])
        chat.search(query(bench, number))

    yield _added(bench, f"a {size / MEGABYTE:g} MB append", append)
    yield _added(bench, f"an import of {len(history):,} messages", bring_in)
    yield _added(bench, f"a search of {store.messages:,} messages", search, data=store.data)
    yield _added(bench, f"appending, indexing and searching {unindexed:,}", first_search)


def _added(bench: Bench, measure: str, work: Work, **options: Any) -> Figure:
    trial = Trial(rate=PACE, names=[f"{PREFIX}other-{index}" for index in range(CONVERSATIONS)])
    with bench.daemon(**options) as daemon, Client(daemon.socket) as client:
        quiet = bench.start(trial, bench.seconds / 2, daemon.socket, {}).result()
        running = bench.start(attrs.evolve(trial, fill=0), bench.seconds / 2, daemon.socket, {})
        over = threading.Event()
        running.add_done_callback(lambda _: over.set())
        for number in itertools.count():
            work(client, number, over)
            if over.is_set():
                break
        busy = running.result()
    without, during = (quantity(1e3 * sample.p99, "ms") for sample in (quiet, busy))
    note = f"p99 {without} without it, {during} with it; begun {counted(number + 1, 'time')}"
    return Figure(measure, 1e3 * (busy.p99 - quiet.p99), "ms", note, at_most=50)
