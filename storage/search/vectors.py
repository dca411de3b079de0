"""The table of embeddings. A conversation's vectors are a chain of blocks, all from one model."""

from collections.abc import Sequence

from recentd.storage.changes import VectorBatch
from recentd.storage.search.records import Unembedded, VectorBlock
from recentd.storage.sql.database import Session
from recentd.storage.sql.schema import MAX_N, id_range, row_id

BLOCK_BYTES = 24 * 1024  # a smaller block is rewritten to take more vectors, since a search pays for each row

_UNEMBEDDED = f"""
    SELECT id, epoch, last, coalesce((
        SELECT CASE WHEN model = ? THEN v.last END FROM vectors v
        WHERE v.id BETWEEN c.id << 32 AND (c.id << 32) + {MAX_N} ORDER BY v.id DESC LIMIT 1), 0)
    FROM conversations c WHERE id = ?"""
_BLOCKS = """
    WITH r(low, high, model) AS (ROWS(bigint, bigint, text))
    SELECT id, last, body FROM r CROSS JOIN vectors v WHERE id BETWEEN r.low AND r.high AND v.model = r.model"""
_NEWEST_BLOCK = "SELECT id, last, model, body FROM vectors WHERE id BETWEEN ? AND ? ORDER BY id DESC LIMIT 1"
_PUT_BLOCK = """
    INSERT INTO vectors VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET last = excluded.last, body = excluded.body"""


def unembedded(session: Session, model: str, conversations: Sequence[int]) -> list[Unembedded]:
    results = [session.execute(_UNEMBEDDED, model, conversation) for conversation in conversations]
    return [
        Unembedded(conversation, epoch ^ session.server_start, after, last)
        for rows in results
        for conversation, epoch, last, after in rows
        if after < last
    ]


def blocks(session: Session, model: str, ranges: Sequence[tuple[int, int, int]]) -> list[VectorBlock]:
    rows = session.batch(_BLOCKS, [(*id_range(*seqs), model) for seqs in ranges])
    return [VectorBlock(block >> 32, block & MAX_N, last, body) for block, last, body in rows]


def add(session: Session, batch: VectorBatch) -> bool:
    """False, with nothing changed, unless the batch starts where its model's chain ends."""
    conversation, first, last, body = batch.block
    block = row_id(conversation, first)
    for newest, newest_last, model, newest_body in list(session.execute(_NEWEST_BLOCK, *id_range(conversation))):
        if model != batch.model:
            truncate(session, conversation, 0)
        elif newest_last + 1 != first:
            return False
        elif len(newest_body) + len(body) <= BLOCK_BYTES:
            block, body = newest, newest_body + body
    session.execute(_PUT_BLOCK, block, last, batch.model, body)
    return True


def truncate(session: Session, conversation: int, keep: int) -> None:
    session.execute("DELETE FROM vectors WHERE id BETWEEN ? AND ?", *id_range(conversation, keep + 1))
    for block, last, model, body in list(session.execute(_NEWEST_BLOCK, *id_range(conversation))):
        if last > keep:
            before = (block & MAX_N) - 1
            session.execute(_PUT_BLOCK, block, keep, model, body[: len(body) // (last - before) * (keep - before)])


def replace(session: Session, conversation: int, seqs: Sequence[int]) -> None:
    """The chain starts after the system prompts, so replacing one of those drops nothing."""
    [(block,)] = session.execute("SELECT min(id) FROM vectors WHERE id BETWEEN ? AND ?", *id_range(conversation))
    if block and (embedded := [seq for seq in seqs if seq >= block & MAX_N]):
        truncate(session, conversation, min(embedded) - 1)
