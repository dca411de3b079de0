"""A large message is stored in the table `pieces`, under the id of its row in `messages`, which then holds no bytes."""

from collections.abc import Iterable

from recentd.storage.records import Entry
from recentd.storage.sql.database import Row, Session
from recentd.storage.sql.schema import row_id

# SQL for the size of the message in the row `t`.
MESSAGE_BYTES = """
    CAST(coalesce(nullif(length(t.message), 0), (SELECT sum(length(body)) FROM pieces WHERE id = t.id)) AS bigint)"""


def joined(session: Session, message_id: int) -> bytes:
    return b"".join(
        [body for (body,) in session.execute("SELECT body FROM pieces WHERE id = ? ORDER BY n", message_id)]
    )


def whole_entries(session: Session, conversation: int, rows: Iterable[Row]) -> list[Entry]:
    """Needs a session that sees one snapshot."""
    return [
        Entry(seq, time, tokens, message or joined(session, row_id(conversation, seq)))
        for seq, time, tokens, message in rows
    ]
