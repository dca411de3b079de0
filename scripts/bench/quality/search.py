"""How long a search takes, in a large store of generated text, and whether a quotation finds its message."""

import math
import random
import statistics
import string
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from itertools import accumulate

from msgspec import Struct

from recentd.protocol import Client, Conversation
from recentd.protocol.messages import read
from recentd.protocol.messages.text import plain_text
from recentd.scripts.bench.numbers import percentile
from recentd.scripts.bench.quality.measure import temporary_conversation
from recentd.scripts.transcripts.transcript import Transcript

SMALL = 600
LARGE = 100_000
OWNED = 1_000  # conversations
OWNED_SIZE = 20

_QUERIES = 300
_VOCABULARY = 50_000
_BATCH = 5_000
_QUOTED_CHARS = 20_000


class Timing(Struct):
    subject: str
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
            first[size].append(_timed(chat.search, language))
            chats[size].append(chat)
        progress("Searching")
        timings = []
        for size, choices in chats.items():
            seconds = [_timed(language.random.choice(choices).search, language) for _ in range(_QUERIES)]
            timings.append(_timing(f"{size:,} messages", statistics.median(first[size]), seconds))
        progress("Searching by owner")
        timings.append(measure_owner(client, stack))
        progress("Cleaning up")
    return timings


def measure_owner(client: Client, stack: ExitStack) -> Timing:
    """The conversations last until `stack` closes."""
    language, owner = _Language(), uuid.uuid4().hex
    for _ in range(OWNED):
        _fill(stack.enter_context(temporary_conversation(client, auto=False, owner=owner)), OWNED_SIZE, language)
    first, *seconds = (_timed(partial(client.search, owner=owner), language) for _ in range(1 + _QUERIES))
    return _timing(f"An owner's {OWNED:,} of {OWNED_SIZE}", first, seconds)


def measure_quotations(client: Client, transcripts: Iterable[Transcript]) -> tuple[int, int]:
    """How many messages were searched for by their own text, and how often the first hit had just that text."""
    cases = found = 0
    for transcript in transcripts:
        texts = [plain_text(read(message)) for message in transcript.messages]
        quotable = [text for text in texts if any(map(str.isalnum, text)) and len(text) <= _QUOTED_CHARS]
        with temporary_conversation(client, auto=False) as chat:
            for start in range(0, len(texts), _BATCH):
                chat.append(transcript.messages[start : start + _BATCH])
            for text in random.Random(1).sample(quotable, min(len(quotable), _QUERIES)):
                cases += 1
                found += [texts[hit.seq - 1] for hit in chat.search(text, limit=1)] == [text]
    return cases, found


def _timing(subject: str, first: float, seconds: list[float]) -> Timing:
    return Timing(subject, first, statistics.median(seconds), percentile(sorted(seconds), 0.95))


def _fill(chat: Conversation, size: int, language: _Language) -> None:
    for start in range(0, size, _BATCH):
        roles = [("user", "assistant")[at % 2] for at in range(start, min(start + _BATCH, size))]
        chat.append([{"role": role, "content": language.sentence(8, 50)} for role in roles])


def _timed(search: Callable[[str], object], language: _Language) -> float:
    query = language.sentence(2, 8)
    start = time.perf_counter()
    search(query)
    return time.perf_counter() - start
