"""The parts of a Change that touch messages already stored: forks, rewinds, edits and redactions."""

from msgspec.msgpack import encode

from recentd.storage.changes import Change, ForkPart, Rewrite
from recentd.storage.past import kind_of, packed
from recentd.storage.search import index
from recentd.storage.sql import pieces
from recentd.storage.sql.database import Transaction
from recentd.storage.sql.schema import MAX_N, id_range, row_id
from recentd.storage.sql.writes import drafts, forks

_DISPLACE = f"""
    INSERT INTO displaced
    SELECT coalesce((SELECT max(id) FROM displaced WHERE id BETWEEN ? AND ?), ?) + row_number() OVER (ORDER BY id),
        id & {MAX_N}, time, tokens, message
    FROM messages WHERE id BETWEEN ? AND ?"""
_IN_PIECES = "SELECT DISTINCT id FROM pieces WHERE id BETWEEN ? AND ?"
_FILL_DISPLACED = "UPDATE displaced SET message = ? WHERE id BETWEEN ? AND ? AND seq = ? AND length(message) = 0"
_DROP_PIECES = "DELETE FROM pieces WHERE id IN (ROWS(bigint))"
_CUT_PAST = "UPDATE past SET through = ? WHERE conversation = ? AND through > ? AND since <= ?"
_NEXT_EPOCH = "UPDATE conversations SET epoch = epoch + 1 WHERE id = ?"
_OVERWRITE_MESSAGES = """
    WITH v(id, tokens, message) AS (ROWS(bigint, bigint, bytea))
    UPDATE {table} AS t SET tokens = v.tokens, message = v.message FROM v WHERE t.id = v.id"""


def rewrite_history(transaction: Transaction, conversation: int, change: Change) -> None:
    """Runs at once, before the rows that the change queues. These changes are rare, so they are not batched."""
    execute = transaction.execute

    def displace(first: int, last: int) -> None:
        execute(_DISPLACE, *id_range(conversation), row_id(conversation, 0), *id_range(conversation, first, last))
        for (large,) in list(execute(_IN_PIECES, *id_range(conversation, first, last))):
            execute(_FILL_DISPLACED, pieces.joined(transaction, large), *id_range(conversation), large & MAX_N)

    if change.source and not change.draft:
        whole = ForkPart(change.source.id, 0, change.last, change.last)
        forks.copy_messages(transaction, conversation, whole)
        forks.copy_the_rest(transaction, conversation, whole)
    if (keep := change.truncate) is not None:
        index.truncate(transaction, conversation, keep)
        if change.displace:
            displace(keep + 1, MAX_N)
        execute("DELETE FROM prefixes WHERE id BETWEEN ? AND ?", *id_range(conversation, keep + 1))
        if keep:
            execute(_CUT_PAST, keep, conversation, keep, keep)
        else:
            execute("DELETE FROM memos WHERE id = ?", row_id(conversation, 0))
            execute("DELETE FROM past WHERE conversation = ? AND since = 0", conversation)
        if change.entries:
            drafts.remove_all(transaction, conversation, keep)
        else:
            drafts.remove_some(transaction, conversation, keep)
    if change.replaced:
        index.replace(transaction, conversation, [entry.seq for entry in change.replaced])
        for entry in change.replaced:
            displace(entry.seq, entry.seq)
    overwritten = change.replaced + change.amended
    transaction.batch(_DROP_PIECES, [(row_id(conversation, entry.seq),) for entry in overwritten])
    for entry in overwritten:
        execute(
            "UPDATE messages SET time = ?, tokens = ?, message = ? WHERE id = ?",
            *(entry.time, entry.tokens, entry.message, row_id(conversation, entry.seq)),
        )
    if change.displaced:
        [(newest,)] = execute("SELECT max(id) FROM displaced WHERE id BETWEEN ? AND ?", *id_range(conversation))
        numbered = enumerate(change.displaced, (newest or row_id(conversation, 0)) + 1)
        rows = [(row, entry.seq, entry.time, entry.tokens, entry.message) for row, entry in numbered]
        transaction.batch("INSERT INTO displaced ROWS(bigint, bigint, text, bigint, bytea)", rows)
    if keep is not None or change.replaced:
        execute(_NEXT_EPOCH, conversation)


def rewrite_rows(transaction: Transaction, conversation: int, rewrite: Rewrite) -> None:
    messages = [(entry.seq, entry) for entry in rewrite.messages]
    for table, numbered in ("messages", messages), ("displaced", rewrite.displaced):
        rows = [(row_id(conversation, n), entry.tokens, entry.message) for n, entry in numbered]
        transaction.batch(_OVERWRITE_MESSAGES.format(table=table), rows)
    transaction.batch(_DROP_PIECES, [(row_id(conversation, seq),) for seq, _ in messages])
    for memo in rewrite.memos:
        transaction.execute("UPDATE memos SET body = ? WHERE id = ?", encode(memo), row_id(conversation, memo.covered))
    for past in rewrite.past:
        transaction.execute(
            "UPDATE past SET body = ? WHERE conversation = ? AND kind = ? AND through = ?",
            *(packed(past.part), conversation, kind_of(type(past.part)), past.through),
        )
    index.truncate(transaction, conversation, 0)
    transaction.execute(_NEXT_EPOCH, conversation)
