"""The parts that ask what size costs: long conversations, large windows, many conversations, and the disk."""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from operator import attrgetter
from pathlib import Path

import psutil

from recentd.protocol import AsyncClient, Client
from recentd.scripts.bench.compare.bench import (
    CONVERSATIONS,
    Bench,
    Trial,
    cpu_note,
    degraded_share,
    for_each,
    median_of,
    ratio,
)
from recentd.scripts.bench.compare.figures import Figure
from recentd.scripts.bench.compare.long_store import LONG, long_store, query, timed
from recentd.scripts.bench.compare.setups import BUDGET
from recentd.scripts.bench.environment import PREFIX
from recentd.scripts.bench.numbers import MEGABYTE

_LARGE_BUDGET = 128_000
_FULL_TURNS = 22  # three quarters of the budget: with one more, a window is about to step
_MOST = 1.5


def long(bench: Bench) -> Iterator[Figure]:
    """One conversation, mean turn, when it is very long or its window very large"""
    store = long_store(bench)
    aged, wide = f"after {store.messages:,} messages", f"at a budget of {_LARGE_BUDGET:,}"
    # Nearly full, so that even a short run sees it summarised and stepped.
    full = Trial(conversations=1, fill=_FULL_TURNS * _LARGE_BUDGET // BUDGET, daemon={"budget": _LARGE_BUDGET})
    trials = {
        "fresh": Trial(conversations=1),
        aged: Trial(names=[LONG], fill=0, daemon={"data": store.data}),
        wide: full,
    }
    samples = bench.alternate(trials, stretch=0.75)
    for label, each in samples.items():
        yield median_of(label, [1e3 * sample.mean for sample in each], "ms", cpu_note(each))
    for label in (aged, wide):
        yield ratio(f"{label} / fresh", samples[label], samples["fresh"], attrgetter("mean"), at_most=_MOST)
    yield degraded_share([sample for each in samples.values() for sample in each], at_most=1)


def reopen(bench: Bench) -> Iterator[Figure]:
    """The first context after `close`, with windows of the same size"""
    store = long_store(bench)
    with bench.daemon(data=store.data) as daemon, Client(daemon.socket) as client:
        aged, fresh = client.conversation(LONG), client.conversation(f"{PREFIX}reopen")
        fresh.append(aged.context().messages)
        times: dict[str, list[float]] = {fresh.name: [], aged.name: []}
        for chat in [fresh, aged] * 10 * bench.rounds:
            chat.close()
            times[chat.name].append(1e3 * timed(chat.context))
    short, lengthy = map(statistics.median, times.values())
    yield Figure("a short conversation", short, "ms")
    yield Figure(f"one of {store.messages:,} messages", lengthy, "ms")
    yield Figure("long / short", lengthy / short, "x", at_most=_MOST)


def reload(bench: Bench) -> Iterator[Figure]:
    """A turn that must load its window from the store, against one that finds it in memory; median"""
    warm, cold = list[float](), list[float]()
    with bench.daemon() as daemon, Client(daemon.socket) as client:
        chat = client.conversation(f"{PREFIX}reload")
        chat.append(bench.corpus.messages(0, _FULL_TURNS, -_FULL_TURNS))
        for number in range(bench.rounds * bench.scaled(200)):
            if number % (_FULL_TURNS // 2) == 0:
                chat.compact()  # `close` would stop a background job before it ends
            if number % 2:
                client.call("close", conversation=chat.name)  # the client keeps its cursor, as after an eviction
            (cold if number % 2 else warm).append(1e3 * timed(partial(chat.turn, *bench.corpus.turn(0, number))))
    yield Figure("in memory", statistics.median(warm), "ms")
    yield Figure("loaded", statistics.median(cold), "ms")
    yield Figure("loaded / in memory", statistics.median(cold) / statistics.median(warm), "x", at_most=_MOST)


def memory(bench: Bench) -> Iterator[Figure]:
    """The daemon's resident memory while many conversations with full windows each take a turn"""
    count = bench.scaled(10_000)
    degraded: list[bool] = []

    async def fill(client: AsyncClient, index: int) -> None:
        await client.conversation(f"{PREFIX}{index}").append(bench.corpus.messages(index, _FULL_TURNS))

    async def turn(client: AsyncClient, index: int) -> None:
        context = await client.conversation(f"{PREFIX}{index}").turn(*bench.corpus.turn(index, _FULL_TURNS))
        degraded.append(context.degraded)

    with bench.daemon() as daemon, Client(daemon.socket) as client, ThreadPoolExecutor(1) as thread:
        process = psutil.Process(daemon.pid)
        empty = peak = process.memory_info().rss
        try:
            for work in (fill, turn):
                running = thread.submit(for_each, daemon.socket, count, work)
                while wait([running], 0.05).not_done:
                    peak = max(peak, process.memory_info().rss)
                running.result()
            peak = max(peak, process.memory_info().rss)
            live = client.status().levels["live_conversations"]
        finally:
            daemon.kill()  # a stop would write every recent.json, which is not what this measures
    yield Figure("empty", empty / MEGABYTE, "MB", at_most=90)
    yield Figure(f"peak with {count:,} in use", peak / MEGABYTE, "MB", f"{live:,} were loaded at the end", at_most=400)
    yield Figure("recentd's replies degraded", 100 * statistics.mean(degraded), "%", at_most=1)


def startup(bench: Bench) -> Iterator[Figure]:
    """From starting the process to the first answered turn, after a kill"""
    count, data = bench.scaled(100_000), bench.folder() / "data"

    async def create(client: AsyncClient, index: int) -> None:
        await client.conversation(f"{PREFIX}{index}").append(*bench.corpus.turn(index, 0))

    def start(**options: Path) -> float:
        daemon = bench.daemon(**options)
        try:
            with Client(daemon.socket) as client:
                first = client.conversation(f"{PREFIX}0")
                seconds = timed(daemon.start) + timed(lambda: first.turn(*bench.corpus.turn(0, 1)))
            daemon.kill()
        finally:
            daemon.close()
        return seconds

    with bench.daemon(data=data) as daemon:
        try:
            for_each(daemon.socket, count, create)
        finally:
            daemon.kill()
    empty, stored = zip(*((start(), start(data=data)) for _ in range(bench.rounds)), strict=True)
    yield median_of("an empty store", empty, "s")
    yield median_of(f"{count:,} conversations stored", stored, "s")
    yield ratio("stored / empty", stored, empty, float, at_most=_MOST)


def disk(bench: Bench) -> Iterator[Figure]:
    """The whole data folder, with the index built, against the text in it"""
    turns = bench.scaled(250)

    async def talk(client: AsyncClient, index: int) -> None:
        chat = client.conversation(f"{PREFIX}{index}")
        for number in range(turns):
            await chat.turn(*bench.corpus.turn(index, number))
        await chat.search(query(bench, index))

    with bench.daemon() as daemon:
        for_each(daemon.socket, CONVERSATIONS, talk)
        daemon.stop()
        used = sum(path.stat().st_blocks * 512 for path in daemon.data.rglob("*"))
    messages = [message for index in range(CONVERSATIONS) for message in bench.corpus.messages(index, turns)]
    text = sum(len(message["content"].encode()) for message in messages)
    yield Figure("text", text / MEGABYTE, "MB", f"{CONVERSATIONS} conversations of {turns:,} turns")
    yield Figure("on disk", used / MEGABYTE, "MB")
    yield Figure("disk / text", used / text, "x", at_most=3)
