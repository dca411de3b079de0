"""Searching a conversation: its index, plus the messages that the index does not cover yet, read as they are."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from recentd.protocol.limits import MIB
from recentd.protocol.messages import Reading, read_packed
from recentd.protocol.replies import Hit
from recentd.storage.records import Entry, IndexBatch
from recentd.storage.search_query import parse_query
from recentd.storage.search_ranking import Ranking, trait
from recentd.storage.search_terms import date_terms, speaker_terms, text_terms
from recentd.storage.store import Store

MAX_HIT_CHARS = 2_000

# A batch is a few milliseconds of work.
BATCH_BYTES = 48 * 1024
BATCH_MESSAGES = 300
# Less than this is quicker to read at each search than to index, and a short conversation needs no index at all.
MIN_BATCH_BYTES = 8 * 1024
# The newest messages are the ones that get edited or regenerated, so they stay out of the index while they are small.
UNSETTLED_MESSAGES = 4

_RECALL_SURPLUS = 1.5
_RECALL_BYTES = 32 * MIB
_SHORT_MESSAGE_TOKENS = 12


def search(store: Store, conversation: int, last: int, query: str, limit: int) -> list[Hit]:
    ranking = _rank(store, conversation, last, query)
    scores = dict(ranking.matches(limit))
    terms = sorted(ranking.weights, key=ranking.weights.__getitem__, reverse=True)
    return [
        Hit(entry.seq, entry.time, _snippet(_text(read_packed(entry.message)), terms), round(scores[entry.seq], 4))
        for entry in _fetch(store, conversation, list(scores))
    ]


def recall(store: Store, conversation: int, last: int, query: str, before: int, max_tokens: int) -> list[Entry]:
    """The most relevant messages below `before`, best first; more than `max_tokens` hold, as quoting is compact."""
    ranked = _rank(store, conversation, last, query).relevant(before, max_tokens // _SHORT_MESSAGE_TOKENS + 1)
    found: list[Entry] = []
    tokens = size = 0
    for entry in _fetch(store, conversation, [seq for seq, _ in ranked]):
        if found and size + len(entry.message) > _RECALL_BYTES:
            break
        if not _text(read_packed(entry.message)):
            continue
        found.append(entry)
        size += len(entry.message)
        if (tokens := tokens + min(entry.tokens, max_tokens // 2)) > max_tokens * _RECALL_SURPLUS:
            break
    return found


def index_batches(store: Store, conversation: int, last: int) -> Iterator[IndexBatch]:
    """The writes that bring the index close to `last`. Commit each before asking for the next."""
    indexed = store.indexed(conversation, ())
    after = indexed.last
    while entries := _due(_page(store, conversation, after + 1, last), last):
        if not after:
            # System prompts are replaced in place, some on every turn, so the index starts after them.
            system = list(takewhile(lambda entry: read_packed(entry.message).role == "system", entries))
            if system and (after := len(system)) == len(entries):
                continue
            entries = entries[after:]
        rows: list[tuple[int, set[str]]] = []
        for done, entry in enumerate(entries):
            for piece, terms in enumerate(_terms(entry)):
                if piece:  # a long message takes several writes, and counts as indexed with the last
                    traits = b"".join(map(trait, entries[after + 1 - entries[0].seq : done]))
                    yield IndexBatch(conversation, indexed.epoch, after, rows, traits)
                    rows, after = [], entry.seq - 1
                rows.append((entry.seq, terms))
        traits = b"".join(map(trait, entries[after + 1 - entries[0].seq :]))
        yield IndexBatch(conversation, indexed.epoch, after, rows, traits)
        after = entries[-1].seq


def ends_a_message(batch: IndexBatch) -> bool:
    """Whether indexing can stop after `batch` with no work to do again."""
    return batch.rows[-1][0] == batch.after + len(batch.traits) // 2


def _due(page: list[Entry], last: int) -> list[Entry]:
    """The part of `page` that is worth indexing now."""
    held = 0
    while page and page[-1].seq > last - UNSETTLED_MESSAGES and held + len(page[-1].message) < MIN_BATCH_BYTES:
        held += len(page.pop().message)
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


def _fetch(store: Store, conversation: int, seqs: Sequence[int]) -> Iterator[Entry]:
    """One at a time, since any of them may be huge."""
    for seq in seqs:
        yield from store.entries(conversation, seq, seq, max_bytes=1)


def _text(reading: Reading) -> str:
    calls = [f"{call.name}({call.arguments})" for call in reading.calls]
    return "\n".join(filter(None, [*(result.text for result in reading.results), reading.text, *calls]))


def _terms(entry: Entry) -> Iterator[set[str]]:
    """The terms of a message: one set, or for a long one several."""
    reading = read_packed(entry.message)
    text = _text(reading)
    yield text_terms(text[:BATCH_BYTES]) | date_terms(entry.time) | speaker_terms(reading.name)
    overlap = 512  # so that a word cut at the end of one piece is whole in the next
    for start in range(BATCH_BYTES, len(text), BATCH_BYTES):
        yield text_terms(text[start - overlap : start + BATCH_BYTES])


def _snippet(text: str, terms: Sequence[str]) -> str:
    """`text`, or if that is long, the part around the first of `terms` that it holds."""
    if len(text) <= MAX_HIT_CHARS:
        return text
    start = max(0, min(_locate(text, terms) - MAX_HIT_CHARS // 4, len(text) - MAX_HIT_CHARS))
    end = start + MAX_HIT_CHARS
    return ("…" if start else "") + text[start:end] + ("…" if end < len(text) else "")


def _locate(text: str, terms: Sequence[str]) -> int:
    lowered = text.replace("İ", "i").lower()  # the one letter whose lower case is longer
    for term in terms[:8]:
        # A stem is the start of its word, but for its last letter: "happi", "make".
        for spelling in (term, term[:-1]) if len(term) > 3 and term.isalpha() else (term,):
            if (at := lowered.find(spelling)) >= 0:
                return at
    return 0
