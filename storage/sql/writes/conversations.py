"""Creates, changes and erases conversations."""

import random

from msgspec.msgpack import encode

from recentd.storage.changes import Change
from recentd.storage.past import kind_of, packed
from recentd.storage.records import Head, Receipt
from recentd.storage.search import index
from recentd.storage.sql.database import xor_generation
from recentd.storage.sql.schema import (
    ADD_MESSAGE,
    LAYOUT,
    PUT_DOCUMENT,
    SETTINGS,
    id_range,
    name_columns,
    owner_column,
)
from recentd.storage.sql.writes import drafts
from recentd.storage.sql.writes.history import rewrite_history, rewrite_rows
from recentd.storage.sql.writes.jobs import record_job
from recentd.storage.sql.writes.rounds import Round

_random = random.Random()  # not the system's, each call to which gives up the GIL

_ADD_NAME = "INSERT INTO names ROWS(bigint, bytea, bytea, bytea, float8)"
_NOT_UPDATED = -1.0
_PUT_HEAD = f"""
    INSERT INTO conversations AS c (id, row_version, last, updated, backlog, tally)
    ROWS(bigint, bigint, bigint, float8, bigint, bytea)
    ON CONFLICT (id) DO UPDATE SET row_version = excluded.row_version, last = excluded.last, tally = excluded.tally,
        backlog = excluded.backlog, updated = coalesce(nullif(excluded.updated, {_NOT_UPDATED}), c.updated)"""
_ADD_PREFIX = "INSERT INTO prefixes ROWS(bigint, bytea)"
_ADD_PAST = "INSERT INTO past ROWS(bigint, bigint, bigint, bigint, bytea) ON CONFLICT DO NOTHING"
_PUT_OWNER = "INSERT INTO owners ROWS(bigint, bytea) ON CONFLICT (id) DO UPDATE SET owner = excluded.owner"
_DROP_OWNER = "DELETE FROM owners WHERE id IN (ROWS(bigint))"
_ADD_RECEIPT = "INSERT INTO receipts ROWS(bigint, bytea, bytea, bigint)"
_DROP_RANGE = """
    WITH v(low, high) AS (ROWS(bigint, bigint))
    DELETE FROM {table} WHERE id IN (SELECT t.id FROM v CROSS JOIN {table} t WHERE t.id BETWEEN v.low AND v.high)"""
_DROP_MEMOS = _DROP_RANGE.format(table="memos")
_ADD_MEMO = "INSERT INTO memos ROWS(bigint, bytea)"
_DROP_DOCUMENTS = _DROP_RANGE.format(table="documents")
_ERASE_BY_ID = [
    *index.ERASE_STATEMENTS,
    "DELETE FROM jobs WHERE conversation IN (ROWS(bigint))",
    _DROP_OWNER,
    "DELETE FROM names WHERE id IN (ROWS(bigint))",
    "DELETE FROM conversations WHERE id IN (ROWS(bigint))",
]


def apply_change(round_: Round, change: Change) -> Head | Receipt | None:
    head = change.head
    if not round_.is_current(head) or (change.source and not round_.is_current(change.source)):
        return None
    if head.id in round_.receipts:
        return round_.receipts[head.id]
    if not change.draft:
        drafts.remove_hidden(round_, head.id)
    elif drafts.is_intact(round_.transaction, change.draft):
        drafts.finish(round_.transaction, change.draft)
    else:
        return None

    version = _random.getrandbits(63)
    updated = change.time if change.entries or change.truncate is not None or not head.id else _NOT_UPDATED
    if head.id:
        head = Head(head.name, head.id, version, head.created)
    else:
        head = Head(
            head.name, change.draft.conversation if change.draft else next(round_.new_ids), version, change.time
        )
        round_.queue(_ADD_NAME, (head.id, *name_columns(head.name), change.time))
    stored_version, tally = version ^ round_.transaction.server_start, encode(change.tally) if change.tally else b""
    round_.queue(_PUT_HEAD, (head.id, stored_version, change.last, updated, int(change.backlog), tally))
    if change.source or change.truncate is not None or change.replaced or change.amended or change.displaced:
        rewrite_history(round_.transaction, head.id, change)
    if change.rewrite:
        rewrite_rows(round_.transaction, head.id, change.rewrite)

    base = head.id << 32
    if not change.draft:
        round_.queue(ADD_MESSAGE, *[(base | e.seq, e.time, e.tokens, e.message) for e in change.entries])
    if change.prefix_hashes:
        round_.queue(_ADD_PREFIX, *zip([base | e.seq for e in change.entries], change.prefix_hashes, strict=True))
    for past in change.past:
        round_.queue(_ADD_PAST, (head.id, kind_of(type(past.part)), past.through, past.since, packed(past.part)))
    if change.owner:
        round_.queue(_PUT_OWNER, (head.id, owner_column(change.owner)))
    elif change.owner is not None:
        round_.queue(_DROP_OWNER, (head.id,))
    for receipt in change.receipts:
        round_.queue(_ADD_RECEIPT, (head.id, receipt.key, receipt.content, receipt.seq))
    if change.settings:
        round_.queue(PUT_DOCUMENT, (base | SETTINGS, encode(xor_generation(change.settings, round_.transaction))))
    if change.layout:
        round_.queue(PUT_DOCUMENT, (base | LAYOUT, encode(change.layout)))
    if change.memo:
        round_.queue(_DROP_MEMOS, id_range(head.id, change.memo.covered))
        round_.queue(_ADD_MEMO, (base | change.memo.covered, encode(change.memo)))
    if change.job:
        record_job(round_, head.id, change.job)
    return head


def erase(round_: Round, head: Head) -> Head | None:
    if not round_.is_current(head):
        return None
    if head.id:
        drafts.remove_some(round_.transaction, head.id, None)
        round_.queue(_DROP_DOCUMENTS, id_range(head.id))
        for sql in _ERASE_BY_ID:
            round_.queue(sql, (head.id,))
    return head
