"""The search index: its tables, and what keeps them up to date inside the store's transactions.

A conversation's index is a chain of spans, each a run of messages. A span hashes its terms with a secret of its own
and files them under its id. So a search reads no other conversation's postings, and dropping a span's row makes its
postings both unreachable and unreadable at once. The table `search_debris` lists the dropped spans, whose postings
`sweep` deletes later, a little at a time.

Each span names the analyzer that made its terms, and a daemon reads and extends only the chain of its own.

`truncate`, `replace` and `ERASE_STATEMENTS` drop all that search derives from a message: also its vector, and the span
of its owner's index that holds it.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2s

import msgspec

from recentd.storage.changes import IndexBatch
from recentd.storage.records import Indexed
from recentd.storage.search import terms as search_terms
from recentd.storage.search import vectors
from recentd.storage.sql.database import Session, Transaction

SPAN_POSTINGS = 64_000  # a rewind has at most this much indexed again; a search makes a lookup for each span
SWEEP_POSTINGS = 4_000
SWEEP_ROWS = 500

_LOOK_UP = """
    WITH v(term, key) AS (ROWS(bigint, text))
    SELECT term, {join}(({seqs}), ',') FROM v GROUP BY term"""
_LOOK_UP_FTS5 = _LOOK_UP.format(
    join="group_concat", seqs="SELECT group_concat(rowid) FROM search_postings WHERE search_postings MATCH v.key"
)
_LOOK_UP_GIN = _LOOK_UP.format(
    join="string_agg",
    seqs="SELECT string_agg(CAST(seq AS text), ',') FROM search_postings WHERE keys @> ARRAY[CAST(v.key AS bigint)]",
)
_ADD_FTS5 = "INSERT INTO search_postings (rowid, keys) ROWS(bigint, text)"
_ADD_GIN = """
    WITH v(span, seq, keys) AS (ROWS(bigint, bigint, text))
    INSERT INTO search_postings SELECT span, seq, CAST(string_to_array(keys, ' ') AS bigint[]) FROM v"""
PUT_SPAN = """
    INSERT INTO search_spans VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id)
    DO UPDATE SET last = excluded.last, postings = excluded.postings, traits = excluded.traits"""
_DROP_SPANS = (
    "INSERT INTO search_debris SELECT id, '' FROM search_spans WHERE {} ON CONFLICT DO NOTHING",
    "DELETE FROM search_spans WHERE {}",
)
_SPANS_OF_RUNS = "IN (SELECT span FROM search_runs WHERE {})"
_DROP_OWNER_SPANS = (
    *(sql.format(f"id {_SPANS_OF_RUNS}") for sql in _DROP_SPANS),
    f"DELETE FROM search_runs WHERE span {_SPANS_OF_RUNS}",
)
# Batch statements, over conversation ids, that drop the spans which hold those conversations.
ERASE_STATEMENTS = tuple(sql.format("conversation IN (ROWS(bigint))") for sql in _DROP_SPANS + _DROP_OWNER_SPANS)

_decode_seqs = msgspec.json.Decoder(set[int]).decode


def look_up(session: Session, conversation: int, terms: Sequence[str]) -> Indexed:
    """Needs a session that sees one snapshot."""
    epochs = session.execute("SELECT epoch FROM conversations WHERE id = ?", conversation)
    sql = "SELECT id, secret, first, last, traits FROM search_spans WHERE conversation = ? AND analyzer = ? ORDER BY id"
    spans = list(session.execute(sql, conversation, search_terms.ANALYZER))
    epoch = max((row[0] for row in epochs), default=0) ^ session.server_start
    if not spans:
        return Indexed(epoch, 1, 0, b"", {})
    wanted = [row for span, secret, *_ in spans for row in enumerate(keys(session, span, secret, terms))]
    found: defaultdict[str, set[int]] = defaultdict(set)
    for term, seqs in postings(session, wanted):
        found[terms[term]] |= seqs
    return Indexed(epoch, spans[0][2], spans[-1][3], b"".join(span[4] for span in spans), found)


def postings(session: Session, wanted: Sequence[tuple[int, str]]) -> Iterator[tuple[int, set[int]]]:
    """The messages that are filed under each key. Keys that are given the same number are merged."""
    for number, seqs in session.batch(_LOOK_UP_GIN if session.postgres else _LOOK_UP_FTS5, wanted):
        if seqs:
            yield number, _decode_seqs(f"[{seqs}]")


def add(transaction: Transaction, batch: IndexBatch) -> bool:
    """False, with nothing changed, unless the batch starts where the index ends."""
    sql = """
        SELECT id, first, last, postings, secret, traits FROM search_spans
        WHERE conversation = ? AND analyzer = ? ORDER BY id DESC LIMIT 1"""
    newest = next(iter(transaction.execute(sql, batch.conversation, search_terms.ANALYZER)), None)
    if not newest:
        drop_other_analyzers_spans(transaction, batch.conversation)
    if newest and newest[2] != batch.after:
        return False
    if not newest or newest[3] >= SPAN_POSTINGS:
        [(span,)] = transaction.new_ids(1)
        newest = (span, batch.after + 1, batch.after, 0, secrets.token_bytes(16), b"")
    span, first, _, size, secret, traits = newest
    size += add_postings(transaction, span, secret, batch.rows)
    last = batch.after + len(batch.traits) // 2
    traits += batch.traits
    transaction.execute(PUT_SPAN, span, batch.conversation, first, last, size, secret, traits, search_terms.ANALYZER)
    return True


def add_postings(transaction: Transaction, span: int, secret: bytes, messages: Sequence[tuple[int, set[str]]]) -> int:
    """Returns how many were added."""
    terms = list(set().union(*(terms for _, terms in messages)))
    key_of = dict(zip(terms, keys(transaction, span, secret, terms), strict=True)).__getitem__
    rows = [(seq, " ".join(map(key_of, terms))) for seq, terms in messages if terms]
    if transaction.postgres:
        transaction.batch(_ADD_GIN, [(span, *row) for row in rows])
    else:
        transaction.batch(_ADD_FTS5, rows)
    return sum(len(terms) for _, terms in messages)


def drop_other_analyzers_spans(session: Session, conversation: int) -> None:
    """On a shared store the newest stays, so that two kinds of daemon do not undo each other's work."""
    sql = "SELECT analyzer FROM search_spans WHERE conversation = ? GROUP BY analyzer ORDER BY max(id) DESC"
    for (analyzer,) in list(session.execute(sql, conversation))[1 if session.postgres else 0 :]:
        chain = "conversation = ? AND analyzer = ?"
        runs = "DELETE FROM search_runs WHERE span IN (SELECT id FROM search_spans WHERE {})"
        _drop(session, (runs, *_DROP_SPANS), chain, conversation, analyzer)
        if session.postgres:  # a daemon that is extending that chain must start over
            session.execute("UPDATE conversations SET epoch = epoch + 1 WHERE id = ?", conversation)


def _drop(session: Session, statements: Iterable[str], where: str, *parameters: object) -> None:
    for sql in statements:
        session.execute(sql.format(where), *parameters)


def truncate(session: Session, conversation: int, keep: int) -> None:
    """Drops every span that may index a message past `keep`. One can hold the start of the message after its last."""
    _drop(session, _DROP_SPANS, "conversation = ? AND last >= ?", conversation, keep)
    _drop(session, _DROP_OWNER_SPANS, "conversation = ? AND first + messages - 1 > ?", conversation, keep)
    vectors.truncate(session, conversation, keep)


def replace(session: Session, conversation: int, seqs: Sequence[int]) -> None:
    """Drops the spans of messages that are overwritten in place. Usually these come before the first span."""
    [(first,)] = session.execute("SELECT min(first) FROM search_spans WHERE conversation = ?", conversation)
    if first and (indexed := [seq for seq in seqs if seq >= first]):
        _drop(session, _DROP_SPANS, "conversation = ? AND last >= ?", conversation, min(indexed) - 1)
    for seq in seqs:
        holding = "conversation = ? AND ? BETWEEN first_with_terms AND first + messages - 1"
        _drop(session, _DROP_OWNER_SPANS, holding, conversation, seq)
    vectors.replace(session, conversation, seqs)


def needs_sweep(session: Session) -> bool:
    return bool(list(session.execute("SELECT id FROM search_debris LIMIT 1")))


def sweep(session: Session) -> None:
    """Removes some of the postings of a dropped span."""
    claim = " FOR UPDATE SKIP LOCKED" if session.postgres else ""
    for span, swept in list(session.execute(f"SELECT id, swept FROM search_debris ORDER BY id LIMIT 1{claim}")):
        if _sweep_gin(session, span) if session.postgres else _sweep_fts5(session, span, swept):
            session.execute("DELETE FROM search_debris WHERE id = ?", span)


def _sweep_gin(session: Session, span: int) -> bool:
    sql = f"""
        DELETE FROM search_postings
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM search_postings WHERE span = ? LIMIT {SWEEP_ROWS})) RETURNING 1"""
    return len(list(session.execute(sql, span))) < SWEEP_ROWS


def _sweep_fts5(session: Session, span: int, swept: str) -> bool:
    """To delete from a contentless table one must name the keys, so they are read back from its vocabulary."""
    sql = f"""
        SELECT json_group_array(json_array(doc, keys)), max(reached) FROM (
            SELECT doc, group_concat(term, ' ') AS keys, max(term) AS reached
            FROM (SELECT term, doc FROM search_keys WHERE term >= ? AND term <= ? LIMIT {SWEEP_POSTINGS})
            GROUP BY doc ORDER BY doc)"""
    [(found, reached)] = session.execute(sql, swept or f"{span:x}x", f"{span:x}y")
    if reached is None:
        return True
    rows = msgspec.json.decode(found)
    # FTS5 reports corruption if its row count falls below zero, so each partial delete gets a matching empty insert.
    session.batch(_ADD_FTS5, [(seq, "") for seq, _ in rows])
    sql = "INSERT INTO search_postings (search_postings, rowid, keys) ROWS(text, bigint, text)"
    session.batch(sql, [("delete", seq, keys) for seq, keys in rows])
    session.execute("UPDATE search_debris SET swept = ? WHERE id = ?", reached, span)
    return False


def keys(session: Session, span: int, secret: bytes, terms: Iterable[str]) -> list[str]:
    digests = [blake2s(secret + term.encode(), digest_size=4).digest() for term in terms]
    if session.postgres:
        return [str(span << 32 | int.from_bytes(digest)) for digest in digests]
    prefix = f"{span:x}x"
    return [prefix + digest.hex() for digest in digests]
