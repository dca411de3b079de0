"""The messages that one search covers, from one conversation or from many, numbered in a single row."""

import math
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain

from recentd.protocol.messages import read_packed
from recentd.protocol.messages.abridging import abridged
from recentd.protocol.messages.text import plain_text
from recentd.storage.records import Entry
from recentd.storage.search.ranking import NEIGHBOUR_SHARES, NO_MESSAGE, trait
from recentd.storage.search.records import Member
from recentd.storage.search.terms import MAX_WORD_CHARS, OVERLAP_CHARS, date_terms, speaker_terms, text_terms
from recentd.storage.store import Store

PAGE_BYTES = 48 * 1024  # a few milliseconds of work
PAGE_MESSAGES = 300

_SPACING = max(map(abs, NEIGHBOUR_SHARES))  # empty positions, so that no message has neighbours in another conversation
_ROW_BYTES = 100  # reading a message at all takes as long as this much of its text
_UNINDEXED = re.compile(b"\1+")


class Corpus:
    """A message's position is its conversation's base plus its seq. The first base is 0."""

    def __init__(self, store: Store, members: Sequence[Member], owner: bytes | None = None) -> None:
        self.store, self.members, self.owner = store, members, owner
        *self.bases, size = accumulate((member.last + _SPACING for member in members), initial=0)
        self.postings: defaultdict[str, set[int]] = defaultdict(set)
        self.traits = bytearray(NO_MESSAGE * size)
        self._unindexed = bytearray(bytes(_SPACING).join(b"\1" * member.last for member in members))

    @classmethod
    def of_conversation(cls, store: Store, member: Member, terms: Sequence[str]) -> "Corpus":
        corpus, indexed = cls(store, [member]), store.indexed(member.id, terms)
        end = min(indexed.last, member.last)
        corpus._cover(indexed.first, indexed.traits[: 2 * max(end - indexed.first + 1, 0)])
        for term, seqs in indexed.postings.items():
            seqs.difference_update(range(end + 1, indexed.last + 2))
            corpus.postings[term] = seqs
        return corpus

    @classmethod
    def of_owner(cls, store: Store, owner: bytes, terms: Sequence[str], current: int = 0) -> "Corpus":
        """The conversations are in the order of their creation, but for `current`, which comes last."""
        members, spans = store.owner_indexed(owner, terms)
        members.sort(key=lambda member: member.id == current)
        corpus = cls(store, members, owner)
        places = {member.id: (base, member.last) for member, base in zip(members, corpus.bases, strict=True)}
        for runs, postings in spans:
            positions = [0]
            for conversation, first, messages, traits in runs:
                base, last = places.get(conversation, (0, 0))
                if first + messages - 1 <= last:
                    positions += range(base + first, base + first + messages)
                    corpus._cover(base + first, traits)
                else:
                    positions += [0] * messages
            for term, numbers in postings.items():
                corpus.postings[term].update(map(positions.__getitem__, numbers))
                corpus.postings[term].discard(0)
        return corpus

    def locate(self, position: int) -> tuple[Member, int]:
        at = bisect_left(self.bases, position) - 1
        return self.members[at], position - self.bases[at]

    def entry(self, position: int) -> Entry | None:
        """None if the message has gone since the search began."""
        member, seq = self.locate(position)
        return next(iter(page(self.store, member.id, seq, seq)), None)

    def unindexed(self) -> list[range]:
        """The positions that the index lacks. Each range lies in one conversation."""
        return [range(gap.start() + 1, gap.end() + 1) for gap in _UNINDEXED.finditer(self._unindexed)]

    def pages(self, positions: range) -> Iterator[list[Entry]]:
        member, first = self.locate(positions.start)
        last = first + len(positions) - 1
        while entries := page(self.store, member.id, first, last):
            yield entries
            first = entries[-1].seq + 1

    def read_unindexed(self, terms: Sequence[str], max_bytes: float = math.inf) -> int:
        """Completes the traits, and the postings of `terms`, from the messages themselves. Returns the bytes read.

        It starts with the newest, and stops once it has read more than `max_bytes`.
        """
        wanted, size = set(terms), 0
        parts = [gap[at : at + PAGE_MESSAGES] for gap in self.unindexed() for at in range(0, len(gap), PAGE_MESSAGES)]
        for part in reversed(parts):
            for position, entry in zip(part, chain.from_iterable(self.pages(part)), strict=False):
                if (size := size + len(entry.message) + _ROW_BYTES) > max_bytes:
                    return size
                traits, pieces = analyze(entry, shared=bool(self.owner))
                self._cover(position, traits)
                for piece in pieces:
                    for term in wanted & piece:
                        self.postings[term].add(position)
        return size

    def _cover(self, first: int, traits: bytes) -> None:
        start, count = first - 1, len(traits) // 2
        self.traits[2 * start : 2 * (start + count)] = traits
        self._unindexed[start : start + count] = bytes(count)


def page(store: Store, conversation: int, first: int, last: int) -> list[Entry]:
    if first > last:
        return []
    return store.entries(conversation, first, min(last, first + PAGE_MESSAGES - 1), max_bytes=PAGE_BYTES)


def analyze(entry: Entry, *, shared: bool) -> tuple[bytes, Iterator[set[str]]]:
    """The trait of a message, and its terms: one set, or for a long one several.

    A system message is an order to one conversation, so it is no part of the past that is `shared` with others.
    """
    short = abridged(entry.message)
    reading = read_packed(short.message)
    if shared and reading.role == "system":
        return NO_MESSAGE, iter([set()])
    text, labels = plain_text(reading), _labels(entry.time[:10], reading.name[:MAX_WORD_CHARS])
    rest = (text[at : at + PAGE_BYTES] for at in range(PAGE_BYTES, len(text), PAGE_BYTES))
    return trait(entry), _pieces(text[:PAGE_BYTES], chain(rest, short.chunks()), labels)


@lru_cache(maxsize=256)
def _labels(day: str, speaker: str) -> set[str]:
    return date_terms(day) | speaker_terms(speaker)


def _pieces(text: str, more: Iterable[str], labels: set[str]) -> Iterator[set[str]]:
    yield text_terms(text) | labels
    for chunk in more:
        text = text[-OVERLAP_CHARS:] + chunk
        yield text_terms(text)
