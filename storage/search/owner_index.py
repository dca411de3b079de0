"""The index of all the conversations of one owner.

Its spans are like a conversation's, but each holds runs of messages from many conversations. So a search makes a
lookup for each span, however many conversations there are. When a message goes, so does its whole span, with its
secret; the other runs in it are then indexed again.
"""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

from recentd.storage.changes import IndexBatch, OwnerIndexBatch
from recentd.storage.search import index
from recentd.storage.search import terms as search_terms
from recentd.storage.search.records import Member, OwnerIndexed, OwnerSpan, Run
from recentd.storage.sql.database import Session, Transaction

_MEMBERS = """
    SELECT c.id, stem, rest, last, epoch, updated FROM owners o CROSS JOIN conversations c CROSS JOIN names n
    WHERE o.owner = ? AND c.id = o.id AND n.id = o.id ORDER BY o.id"""
_SPANS = "SELECT id, secret FROM search_spans WHERE conversation = ? AND analyzer = ?"
_RUNS = """
    SELECT span, r.conversation, r.first, messages, r.traits FROM search_spans s CROSS JOIN search_runs r
    WHERE s.conversation = ? AND analyzer = ? AND span = s.id ORDER BY s.id, start"""
_EPOCHS = "SELECT id, epoch FROM conversations WHERE id IN (ROWS(bigint))"
_OVERLAPS = """
    WITH v(conversation, first, last, owner, analyzer) AS (ROWS(bigint, bigint, bigint, bigint, text))
    SELECT 1 FROM v CROSS JOIN search_runs r CROSS JOIN search_spans s
    WHERE r.conversation = v.conversation AND length(r.traits) > 0
        AND r.first <= v.last AND r.first + length(r.traits) / 2 > v.first
        AND s.id = r.span AND s.conversation = v.owner AND s.analyzer = v.analyzer"""
_NEWEST_SPAN = """
    SELECT id, last, postings, secret FROM search_spans WHERE conversation = ? AND analyzer = ?
    ORDER BY id DESC LIMIT 1"""
_NEWEST_RUN = "SELECT conversation, first, messages, traits FROM search_runs WHERE span = ? ORDER BY start DESC LIMIT 1"
_ADD_RUN = "INSERT INTO search_runs ROWS(bigint, bigint, bigint, bigint, bigint, bigint, bytea)"


def look_up(session: Session, owner: bytes, terms: Sequence[str]) -> OwnerIndexed:
    """Needs a session that sees one snapshot."""
    members = session.execute(_MEMBERS, owner)
    run_rows = session.execute(_RUNS, _key(owner), search_terms.ANALYZER)
    spans = list(session.execute(_SPANS, _key(owner), search_terms.ANALYZER))
    found: defaultdict[int, OwnerSpan] = defaultdict(lambda: OwnerSpan([], {}))
    for span, *run in run_rows:
        found[span].runs.append(Run(*run))
    keys = [key for span, secret in spans for key in index.keys(session, span, secret, terms)]
    asked = list(product([span for span, _ in spans], terms))
    for number, messages in index.postings(session, list(enumerate(keys))):
        span, term = asked[number]
        found[span].postings[term] = messages
    return OwnerIndexed(
        [
            Member(conversation, (stem + rest).decode(), last, epoch ^ session.server_start, updated)
            for conversation, stem, rest, last, epoch, updated in members
        ],
        list(found.values()),
    )


def add(transaction: Transaction, batch: OwnerIndexBatch) -> bool:
    """False, with nothing changed, if the batch is out of date.

    That is when a conversation has changed, another daemon has indexed some of the same messages, or the earlier
    pieces of a message have gone.
    """
    epochs = {row[0]: row[1] for row in transaction.batch(_EPOCHS, [(part.conversation,) for part in batch.parts])}
    if any(epochs.get(part.conversation) != part.epoch ^ transaction.server_start for part in batch.parts):
        return False
    key = _key(batch.owner)
    ranges = [(part.conversation, part.after + 1, part.rows[-1][0], key, search_terms.ANALYZER) for part in batch.parts]
    if list(transaction.batch(_OVERLAPS, ranges)):
        return False
    lock = " FOR UPDATE" if transaction.postgres else ""  # another daemon may be extending the span, or dropping it
    newest = next(iter(transaction.execute(_NEWEST_SPAN + lock, key, search_terms.ANALYZER)), None)
    unfinished = _unfinished_message(transaction, newest[0]) if newest else None
    if batch.continues and unfinished != (batch.parts[0].conversation, batch.parts[0].after + 1):
        return False
    if not newest:
        index.drop_other_analyzers_spans(transaction, key)
    if not newest or (newest[2] >= index.SPAN_POSTINGS and not unfinished):  # a message lies in one span
        [(span,)] = transaction.new_ids(1)
        newest = (span, 0, 0, secrets.token_bytes(16))
    span, last, postings, secret = newest

    runs, rows = [], []
    for part in batch.parts:
        messages = part.rows[-1][0] - part.after
        runs.append((span, last + 1, part.conversation, part.after + 1, messages, _first_with_terms(part), part.traits))
        rows += [(last + seq - part.after, terms) for seq, terms in part.rows]
        last += messages
    postings += index.add_postings(transaction, span, secret, rows)
    transaction.batch(_ADD_RUN, runs)
    transaction.execute(index.PUT_SPAN, span, key, 1, last, postings, secret, b"", search_terms.ANALYZER)
    return True


def _unfinished_message(session: Session, span: int) -> tuple[int, int] | None:
    """The conversation and seq of the span's newest message, if the span has only some of its pieces."""
    [(conversation, first, messages, traits)] = session.execute(_NEWEST_RUN, span)
    return (conversation, first + messages - 1) if len(traits) < 2 * messages else None


def _first_with_terms(part: IndexBatch) -> int:
    """System prompts have no terms here, and this lets them be replaced without dropping the span."""
    return next((seq for seq, terms in part.rows if terms), part.rows[-1][0] + 1)


def _key(owner: bytes) -> int:
    """What an owner's spans have in place of a conversation's id. It is negative, so it is no such id."""
    return ~(int.from_bytes(owner[:8]) >> 1)
