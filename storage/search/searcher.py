"""Searching a corpus: its index, plus the messages that the index does not cover yet, read as they are."""

from collections.abc import Callable
from functools import partial

from msgspec.msgpack import decode, encode

from recentd.protocol.limits import MIB
from recentd.protocol.messages import read_packed
from recentd.protocol.messages.shortening import shortened
from recentd.protocol.messages.text import plain_text
from recentd.protocol.replies import Hit
from recentd.protocol.snippet import ELLIPSIS, snippet
from recentd.storage.records import Entry
from recentd.storage.search.corpus import Corpus
from recentd.storage.search.found import Found
from recentd.storage.search.query import Query
from recentd.storage.search.ranking import Ranking, Scores

MAX_HIT_CHARS = 2_000
MIN_QUOTED_WORDS = 4  # a shorter query is a quotation only of a message that says no more

_RECALL_TOKENS_FACTOR = 1.5
_RECALL_BYTES = 32 * MIB
_QUOTED_BYTES = 1 * MIB
_SHORT_MESSAGE_TOKENS = 12
_WORD_BYTES = 9  # of text without spaces


def search(corpus: Corpus, query: Query, similarity: Scores, limit: int) -> list[Hit]:
    ranking = Ranking(query, corpus.postings, bytes(corpus.traits), similarity)
    hits = []
    for position, score in _quoted_first(corpus, query, ranking, ranking.matches(limit), len(corpus.traits))[:limit]:
        if entry := corpus.entry(position):
            text = snippet(_text(entry), ranking.terms, MAX_HIT_CHARS, ELLIPSIS)
            hits.append(Hit(entry.seq, entry.time, text, round(score, 4), corpus.locate(position)[0].name))
    return hits


def recall(
    corpus: Corpus,
    query: Query,
    similarity: Scores,
    asking: int,
    before: int,
    max_tokens: int,
    marker: Callable[[int], str],
) -> list[Found]:
    """The most relevant messages, best first. Of the conversation `asking`, which is last, only those below `before`.

    They may add up to more than `max_tokens`, because a quoted message is smaller than a stored one.
    One that would take over half of `max_tokens` is cut to the part around its match, with `marker(seq)` at the cuts.
    """
    ranking = Ranking(query, corpus.postings, bytes(corpus.traits), similarity)
    is_member = bool(corpus.members) and corpus.members[-1].id == asking
    end = corpus.bases[-1] + before if is_member else len(corpus.traits)
    relevant = ranking.relevant(end, max_tokens // _SHORT_MESSAGE_TOKENS + 1)
    found: list[Found] = []
    first_seen_in: dict[Entry, int] = {}  # a fork has the same messages as its source
    tokens = size = 0
    for position, _ in _quoted_first(corpus, query, ranking, relevant, end):
        if tokens > max_tokens * _RECALL_TOKENS_FACTOR or size > _RECALL_BYTES:
            break
        member, seq = corpus.locate(position)
        if not (entry := corpus.entry(position)):
            continue
        size += len(entry.message)
        if first_seen_in.setdefault(entry, member.id) != member.id or not (text := _text(entry)):
            continue
        if entry.tokens > max_tokens // 2:
            kept_tokens = max_tokens // 3
            chars = max(len(text) * kept_tokens // entry.tokens, kept_tokens)
            mark = marker(seq) if member.id == asking else ELLIPSIS
            cut = partial(snippet, terms=ranking.terms, size=chars, marker=mark)
            entry = Entry(seq, entry.time, kept_tokens, encode(shortened(decode(entry.message), cut)))
        found.append(Found(entry, "" if member.id == asking else member.name, position - seq))
        tokens += entry.tokens
    return found


def _quoted_first(
    corpus: Corpus, query: Query, ranking: Ranking, ranked: list[tuple[int, float]], before: int
) -> list[tuple[int, float]]:
    """Puts the messages that hold the query word for word ahead of `ranked`, those that say the least else first."""
    quotation = _folded(query.text)
    words = len(quotation.split()) if quotation.isascii() else len(quotation.encode()) // _WORD_BYTES
    is_long = max(words, len(quotation.split())) >= MIN_QUOTED_WORDS
    best = ranked[0][1] if ranked else 1.0
    quoted: Scores = {}
    size = 0
    for position in ranking.perhaps_quoted(before):
        if entry := corpus.entry(position):
            text = _folded(_text(entry))
            if quotation == text or (is_long and quotation in text):
                quoted[position] = best * (1 + len(quotation) / len(text))
            if (size := size + len(entry.message)) > _QUOTED_BYTES:
                break
    first = sorted(quoted.items(), key=lambda item: item[::-1], reverse=True)
    return first + [item for item in ranked if item[0] not in quoted]


def _text(entry: Entry) -> str:
    return plain_text(read_packed(entry.message))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'“”‘’«»「」 ") or text
