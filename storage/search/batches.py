"""The writes that bring an index close behind the messages. Commit each before asking for the next."""

import heapq
from collections.abc import Iterator
from itertools import chain, dropwhile

from recentd.protocol.messages.abridging import read_ends
from recentd.storage.changes import IndexBatch, OwnerIndexBatch
from recentd.storage.records import Entry
from recentd.storage.search.corpus import PAGE_MESSAGES, Corpus, analyze, page
from recentd.storage.store import Store

BATCH_POSTINGS = 8_000  # every other write waits for a batch, and Han text has two terms for each character
# Less than this is quicker to read at each search than to index, and a short conversation needs no index at all.
MIN_BATCH_BYTES = 8 * 1024
# The newest messages are the ones that get edited or regenerated, so they stay out of the index while they are small.
UNINDEXED_NEWEST = 4
ACTIVE_CONVERSATIONS = 4  # of an owner's conversations, only this many keep their newest messages out


def index_batches(store: Store, conversation: int, last: int) -> Iterator[IndexBatch]:
    indexed = store.indexed(conversation, ())
    after, started = indexed.last, indexed.last > 0
    while _is_worth_indexing(entries := _without_newest(page(store, conversation, after + 1, last), last)):
        # System prompts are replaced in place, some on every turn, so the index starts after them.
        if kept := entries if started else without_prompts(entries):
            started = True
            yield from (batch for batch, _ in _batches(conversation, indexed.epoch, kept, shared=False))
        after = entries[-1].seq


def owner_batches(corpus: Corpus) -> Iterator[OwnerIndexBatch]:
    """Short conversations share a batch."""
    assert corpus.owner
    batch, postings = OwnerIndexBatch(corpus.owner, [], continues=False), 0
    for part, continues in _owner_parts(corpus):
        size = sum(len(terms) for _, terms in part.rows)
        if batch.parts and (continues or postings + size > BATCH_POSTINGS):
            yield batch
            batch, postings = OwnerIndexBatch(corpus.owner, [], continues), 0
        batch.parts.append(part)
        postings += size
    if batch.parts:
        yield batch


def without_prompts(entries: list[Entry]) -> list[Entry]:
    return list(dropwhile(lambda entry: read_ends(entry.message).role == "system", entries))


def _owner_parts(corpus: Corpus) -> Iterator[tuple[IndexBatch, bool]]:
    active = heapq.nlargest(ACTIVE_CONVERSATIONS, corpus.members, key=lambda member: (member.updated, member.id))
    for gap in corpus.unindexed():
        member, _ = corpus.locate(gap.start)
        for entries in corpus.pages(gap):
            if member in active and entries[-1].seq == member.last:
                entries = _without_newest(entries, member.last)
                if not _is_worth_indexing(entries):
                    break
            yield from _batches(member.id, member.epoch, entries, shared=True)


def _batches(conversation: int, epoch: int, entries: list[Entry], *, shared: bool) -> Iterator[tuple[IndexBatch, bool]]:
    """Usually one batch. A long message takes several, and counts as indexed only with the last of them.

    With each comes whether it continues such a message.
    """
    batch, postings, continues = IndexBatch(conversation, epoch, entries[0].seq - 1, [], b""), 0, False
    for entry in entries:
        traits, pieces = analyze(entry, shared=shared)
        for piece, terms in enumerate(chain.from_iterable(map(_split, pieces))):
            if piece or postings + len(terms) > BATCH_POSTINGS:
                yield batch, continues
                batch, postings, continues = IndexBatch(conversation, epoch, entry.seq - 1, [], b""), 0, piece > 0
            batch.rows.append((entry.seq, terms))
            postings += len(terms)
        batch.traits += traits
    yield batch, continues


def _split(terms: set[str]) -> list[set[str]]:
    if len(terms) <= BATCH_POSTINGS:
        return [terms]
    listed = list(terms)
    return [set(listed[start : start + BATCH_POSTINGS]) for start in range(0, len(listed), BATCH_POSTINGS)]


def _without_newest(entries: list[Entry], last: int) -> list[Entry]:
    end, skipped_bytes = len(entries), 0
    while end and entries[end - 1].seq > last - UNINDEXED_NEWEST:
        if (skipped_bytes := skipped_bytes + len(entries[end - 1].message)) >= MIN_BATCH_BYTES:
            break
        end -= 1
    return entries[:end]


def _is_worth_indexing(entries: list[Entry]) -> bool:
    return len(entries) > PAGE_MESSAGES // 4 or sum(len(entry.message) for entry in entries) >= MIN_BATCH_BYTES
