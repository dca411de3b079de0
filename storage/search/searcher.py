"""Searching a conversation: its index, plus the messages that the index does not cover yet, read as they are."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, takewhile

from msgspec.msgpack import decode, encode

from recentd.protocol.limits import MIB
from recentd.protocol.messages import read_packed
from recentd.protocol.messages.shortening import shortened
from recentd.protocol.messages.text import plain_text
from recentd.protocol.replies import Hit
from recentd.protocol.snippet import snippet
from recentd.storage.changes import IndexBatch
from recentd.storage.records import Entry
from recentd.storage.search.query import parse_query
from recentd.storage.search.ranking import Ranking, trait
from recentd.storage.search.terms import date_terms, speaker_terms, text_terms
from recentd.storage.store import Store

MAX_HIT_CHARS = 2_000

# A batch is a few milliseconds of work.
BATCH_BYTES = 48 * 1024
BATCH_MESSAGES = 300
BATCH_POSTINGS = 8_000  # every other write waits for a batch, and Han text has two terms for each character
# Less than this is quicker to read at each search than to index, and a short conversation needs no index at all.
MIN_BATCH_BYTES = 8 * 1024
# The newest messages are the ones that get edited or regenerated, so they stay out of the index while they are small.
UNINDEXED_NEWEST = 4

_RECALL_TOKENS_FACTOR = 1.5
_RECALL_BYTES = 32 * MIB
_SHORT_MESSAGE_TOKENS = 12


def search(store: Store, conversation: int, last: int, query: str, limit: int) -> list[Hit]:
    ranking = _rank(store, conversation, last, query)
    hits = []
    for seq, score in ranking.matches(limit):
        for entry in _page(store, conversation, seq, seq):
            text = snippet(plain_text(read_packed(entry.message)), ranking.terms, MAX_HIT_CHARS, "…")
            hits.append(Hit(seq, entry.time, text, round(score, 4)))
    return hits


def recall(
    store: Store, conversation: int, last: int, query: str, before: int, max_tokens: int, marker: Callable[[int], str]
) -> list[Entry]:
    """The most relevant messages below `before`, best first.

    They may add up to more than `max_tokens`, because a quoted message is smaller than a stored one.
    One that would take over half of `max_tokens` is cut to the part around its match, with `marker(seq)` at the cuts.
    """
    ranking = _rank(store, conversation, last, query)
    found: list[Entry] = []
    tokens = size = 0
    for seq, _ in ranking.relevant(before, max_tokens // _SHORT_MESSAGE_TOKENS + 1):
        for entry in _page(store, conversation, seq, seq):
            size += len(entry.message)
            if not (text := plain_text(read_packed(entry.message))):
                continue
            if entry.tokens > max_tokens // 2:
                kept_tokens = max_tokens // 3
                chars = max(len(text) * kept_tokens // entry.tokens, kept_tokens)
                cut = partial(snippet, terms=ranking.terms, size=chars, marker=marker(seq))
                entry = Entry(seq, entry.time, kept_tokens, encode(shortened(decode(entry.message), cut)))
            found.append(entry)
            tokens += entry.tokens
        if tokens > max_tokens * _RECALL_TOKENS_FACTOR or size > _RECALL_BYTES:
            break
    return found


def index_batches(store: Store, conversation: int, last: int) -> Iterator[IndexBatch]:
    """The writes that bring the index close to `last`. Commit each before asking for the next."""
    indexed = store.indexed(conversation, ())
    after = indexed.last
    while entries := _ready_to_index(_page(store, conversation, after + 1, last), last):
        if not after:
            # System prompts are replaced in place, some on every turn, so the index starts after them.
            system = list(takewhile(lambda entry: read_packed(entry.message).role == "system", entries))
            if system and (after := len(system)) == len(entries):
                continue
            entries = entries[after:]
        yield from _batches(conversation, indexed.epoch, entries)
        after = entries[-1].seq


def _batches(conversation: int, epoch: int, entries: list[Entry]) -> Iterator[IndexBatch]:
    """Usually one batch. A long message takes several, and counts as indexed only with the last of them."""
    batch, postings = IndexBatch(conversation, epoch, entries[0].seq - 1, [], b""), 0
    for entry in entries:
        for piece, terms in enumerate(chain.from_iterable(map(_split, _terms(entry)))):
            if piece or postings + len(terms) > BATCH_POSTINGS:
                yield batch
                batch, postings = IndexBatch(conversation, epoch, entry.seq - 1, [], b""), 0
            batch.rows.append((entry.seq, terms))
            postings += len(terms)
        batch.traits += trait(entry)
    yield batch


def _split(terms: set[str]) -> list[set[str]]:
    if len(terms) <= BATCH_POSTINGS:
        return [terms]
    listed = list(terms)
    return [set(listed[start : start + BATCH_POSTINGS]) for start in range(0, len(listed), BATCH_POSTINGS)]


def ends_a_message(batch: IndexBatch) -> bool:
    """Whether indexing can stop after `batch` without repeating work later."""
    return batch.rows[-1][0] == batch.after + len(batch.traits) // 2


def _ready_to_index(page: list[Entry], last: int) -> list[Entry]:
    """The part of `page` that is worth indexing now."""
    skipped_bytes = 0
    while page and page[-1].seq > last - UNINDEXED_NEWEST and skipped_bytes + len(page[-1].message) < MIN_BATCH_BYTES:
        skipped_bytes += len(page.pop().message)
    enough = len(page) > BATCH_MESSAGES // 4 or sum(len(entry.message) for entry in page) >= MIN_BATCH_BYTES
    return page if enough else []


def _rank(store: Store, conversation: int, last: int, text: str) -> Ranking:
    query = parse_query(text)
    wanted = set(query.terms)
    indexed = store.indexed(conversation, query.terms)
    end = min(indexed.last, last)
    beyond = range(end + 1, indexed.last + 2)
    postings = indexed.postings
    for seqs in postings.values():
        seqs.difference_update(beyond)
    traits = bytearray(2 * (indexed.first - 1)) + indexed.traits + bytes(2 * (last - end))
    for first, through in (1, min(indexed.first - 1, last)), (end + 1, last):
        while page := _page(store, conversation, first, through):
            for entry in page:
                traits[2 * (entry.seq - 1) : 2 * entry.seq] = trait(entry)
                for term in {term for terms in _terms(entry) for term in wanted & terms}:
                    postings.setdefault(term, set()).add(entry.seq)
            first = page[-1].seq + 1
    return Ranking(query, postings, bytes(traits[: 2 * last]))


def _page(store: Store, conversation: int, first: int, last: int) -> list[Entry]:
    if first > last:
        return []
    return store.entries(conversation, first, min(last, first + BATCH_MESSAGES - 1), max_bytes=BATCH_BYTES)


def _terms(entry: Entry) -> Iterator[set[str]]:
    """The terms of a message: one set, or for a long one several."""
    reading = read_packed(entry.message)
    text = plain_text(reading)
    yield text_terms(text[:BATCH_BYTES]) | date_terms(entry.time) | speaker_terms(reading.name)
    overlap = 512  # so that a word cut at the end of one piece is whole in the next
    for start in range(BATCH_BYTES, len(text), BATCH_BYTES):
        yield text_terms(text[start - overlap : start + BATCH_BYTES])
