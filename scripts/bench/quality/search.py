"""How long a search takes, in a large store of generated text."""

import math
import random
import statistics
import string
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import accumulate

from msgspec import Struct

from recentd.protocol import Client, Conversation
from recentd.scripts.bench.numbers import percentile
from recentd.scripts.bench.quality.measure import temporary_conversation

SMALL = 600
LARGE = 100_000

_QUERIES = 300
_VOCABULARY = 50_000
_BATCH = 5_000


class Timing(Struct):
    messages: int
    first: float  # the median for a conversation that was just imported, and so has to be indexed
    median: float
    p95: float


class _Language:
    """Made-up words that are as unevenly common as real ones. None is a stop word, so a query looks them all up."""

    def __init__(self) -> None:
        self.random = random.Random(1)
        lengths = (3 + rank.bit_length() // 3 for rank in range(_VOCABULARY))
        self._words = ["".join(self.random.choices(string.ascii_lowercase, k=length)) for length in lengths]
        self._weights = list(accumulate(1 / (rank + 3) for rank in range(_VOCABULARY)))

    def sentence(self, shortest: int, longest: int) -> str:
        length = self.random.randint(shortest, longest)
        return " ".join(self.random.choices(self._words, cum_weights=self._weights, k=length))


def measure_search(client: Client, messages: int, progress: Callable[[str], None]) -> list[Timing]:
    language = _Language()
    chats: dict[int, list[Conversation]] = {SMALL: [], LARGE: []}
    first: dict[int, list[float]] = {SMALL: [], LARGE: []}
    sizes = [LARGE] + [SMALL] * math.ceil((messages - LARGE) / SMALL)
    with ExitStack() as stack:
        for number, size in enumerate(sizes, 1):
            progress(f"Storing conversation {number:,} of {len(sizes):,}")
            chat = stack.enter_context(temporary_conversation(client, auto=False))
            _fill(chat, size, language)
            first[size].append(_timed(chat, language))
            chats[size].append(chat)
        progress("Searching")
        timings = []
        for size, choices in chats.items():
            seconds = [_timed(language.random.choice(choices), language) for _ in range(_QUERIES)]
            p95 = percentile(sorted(seconds), 0.95)
            timings.append(Timing(size, statistics.median(first[size]), statistics.median(seconds), p95))
        progress("Cleaning up")
    return timings


def _fill(chat: Conversation, size: int, language: _Language) -> None:
    for start in range(0, size, _BATCH):
        roles = [("user", "assistant")[at % 2] for at in range(start, min(start + _BATCH, size))]
        chat.append([{"role": role, "content": language.sentence(8, 50)} for role in roles])


def _timed(chat: Conversation, language: _Language) -> float:
    query = language.sentence(2, 8)
    start = time.perf_counter()
    chat.search(query)
    return time.perf_counter() - start
