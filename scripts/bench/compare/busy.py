"""The parts that time work which overlaps other work: indexing beside turns, and appends in flight together."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from functools import partial

from recentd.protocol import AsyncClient, Client
from recentd.scripts.bench.compare.bench import CONVERSATIONS, Bench, median_of, ratio
from recentd.scripts.bench.compare.figures import Figure
from recentd.scripts.bench.compare.long_store import query, timed
from recentd.scripts.bench.environment import PREFIX

_TURNS_A_SECOND = 250
_PIPELINED = 200


def indexing(bench: Bench) -> Iterator[Figure]:
    """Searches on a daemon that is never quiet: it takes 250 turns a second, and the search follows the last"""
    turns, owner = bench.scaled(4_000), f"{PREFIX}owner"
    with bench.daemon() as daemon, Client(daemon.socket) as client:
        alone = client.conversation(f"{PREFIX}searched")
        owned = [client.conversation(f"{PREFIX}owned-{index}") for index in range(CONVERSATIONS)]
        for chat in owned:
            chat.configure(owner=owner)
        for subject, chats, search in (
            ("one conversation", [alone], alone.search),
            (f"an owner's {len(owned)}", owned, partial(client.search, owner=owner)),
        ):
            began = time.perf_counter()
            for number in range(turns):
                time.sleep(max(0, began + number / _TURNS_A_SECOND - time.perf_counter()))
                chats[number % len(chats)].turn(*bench.corpus.turn(0, number))
            first, *later = (1e3 * timed(partial(search, query(bench, 0))) for _ in range(4))
            yield Figure(f"{subject}, {2 * turns:,} messages: the first search", first, "ms")
            yield Figure("later ones", statistics.median(later), "ms")


def pipelined(bench: Bench) -> Iterator[Figure]:
    """200 appends to one conversation, all sent at once or each after the last one's reply"""

    async def append_all(client: AsyncClient, name: str, *, at_once: bool) -> tuple[float, int]:
        """The milliseconds, and the commits."""
        chat = client.conversation(name)
        await chat.configure(auto=False)  # jobs make commits too
        appends = [chat.append(*bench.corpus.turn(0, number)) for number in range(_PIPELINED)]
        before, began = (await client.status()).counters["commits"], time.perf_counter()
        if at_once:
            await asyncio.gather(*appends)
        else:
            for append in appends:
                await append
        return 1e3 * (time.perf_counter() - began), (await client.status()).counters["commits"] - before

    async def run() -> list[list[tuple[float, int]]]:
        async with AsyncClient(daemon.socket) as client:
            return [
                [await append_all(client, f"{PREFIX}{number}-{at_once}", at_once=at_once) for at_once in (False, True)]
                for number in range(bench.rounds)
            ]

    with bench.daemon() as daemon:
        in_turn, together = zip(*asyncio.run(run()), strict=True)
    for label, rounds in ("one after another", in_turn), ("at once", together):
        times, commits = zip(*rounds, strict=True)
        yield median_of(label, times, "ms", f"commits: {statistics.median(commits):.0f}")
    yield ratio("at once / one after another", together, in_turn, lambda each: each[0])
