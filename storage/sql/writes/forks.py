"""Copies rows from a fork's source."""

from recentd.storage.changes import ForkPart
from recentd.storage.sql.database import Session
from recentd.storage.sql.schema import id_range, row_id

_COPY_RECEIPTS = """
    INSERT INTO receipts SELECT ?, key, content, seq FROM receipts
    WHERE conversation = ? AND seq <= ? AND key >= ? AND key < ?"""


def copy_messages(session: Session, conversation: int, part: ForkPart) -> None:
    _copy(session, conversation, part, messages="time, tokens, message", pieces="n, body")


def copy_the_rest(session: Session, conversation: int, part: ForkPart) -> None:
    """Receipts are in the order of their keys, which are hashes. So each part takes its share of the keys."""
    _copy(session, conversation, part, memos="body", prefixes="hash")
    low, high = (_key_at(seq, part.total) for seq in (part.first, part.last + 1))
    session.execute(_COPY_RECEIPTS, conversation, part.source, part.total, low, high)


def _copy(session: Session, conversation: int, part: ForkPart, **tables: str) -> None:
    shift = row_id(conversation, 0) - row_id(part.source, 0)
    for table, columns in tables.items():
        sql = f"INSERT INTO {table} SELECT id + ?, {columns} FROM {table} WHERE id BETWEEN ? AND ?"
        session.execute(sql, shift, *id_range(part.source, part.first, part.last))


def _key_at(seq: int, total: int) -> bytes:
    """Spreads the seqs `0..total` over all keys. The next one lies past every key."""
    return ((seq << 32) // (total + 1)).to_bytes(4) if seq <= total else b"\xff" * 17
