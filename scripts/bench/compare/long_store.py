"""A store with one very long conversation, summarised and indexed. Several parts use it, so it is built once."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import attrs

from recentd.protocol import Client, Conversation
from recentd.scripts.bench.compare.bench import Bench
from recentd.scripts.bench.environment import PREFIX

LONG = f"{PREFIX}long"
_BATCH_TURNS = 1_000
_MOST_REPEATS = 9


@attrs.frozen
class LongStore:
    data: Path
    messages: int
    steps: dict[str, float]  # the seconds that each step of building it took


def long_store(bench: Bench) -> LongStore:
    if LONG not in bench.built:
        bench.built[LONG] = _build(bench)
    store: LongStore = bench.built[LONG]
    return store


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_ms(bench: Bench, work: Callable[[], object], prepare: Callable[[], object] = lambda: None) -> float:
    """Slow work is repeated less often. `prepare` runs before each repeat, and is not timed."""
    spent, repeats = 0.0, list[float]()
    while spent < bench.seconds / 12 and len(repeats) < _MOST_REPEATS:
        spent += timed(prepare)
        repeats.append(timed(work))
        spent += repeats[-1]
    return 1e3 * statistics.median(repeats)


def query(bench: Bench, number: int) -> str:
    """The first words of some message."""
    return " ".join(bench.corpus.turn(number, 0)[0]["content"][:60].split()[:8])


def _build(bench: Bench) -> LongStore:
    data, turns = bench.folder() / "data", bench.scaled(50_000)

    def append(chat: Conversation) -> None:
        for first in range(0, turns, _BATCH_TURNS):
            chat.append(bench.corpus.messages(0, min(_BATCH_TURNS, turns - first), first))

    with bench.daemon(data=data) as daemon, Client(daemon.socket) as client:
        chat = client.conversation(LONG)
        steps = {
            "append them all": timed(lambda: append(chat)),
            "summarise the backlog": timed(chat.compact),
            "first search, which builds the index": timed(lambda: chat.search(query(bench, 0))),
        }
    return LongStore(data, 2 * turns, steps)
