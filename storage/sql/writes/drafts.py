"""Adds and removes many messages in short steps, so that no transaction holds up the others for long.

Readers see no row past a conversation's `last`, and none of a conversation that has no name. A large change puts its
rows there, and one small commit then moves `last`. A rewind or a delete goes the other way round.

The table `drafts` has a row for each conversation with such hidden rows. Its token names the change that is adding
them, or is 0 if they are only to be removed. Any other change to the conversation removes them first.
"""

from recentd.storage.changes import STEP_BYTES, STEP_ROWS, Draft, Stage
from recentd.storage.sql.database import Session
from recentd.storage.sql.identity import DaemonIdentity
from recentd.storage.sql.schema import ADD_MESSAGE, id_range
from recentd.storage.sql.writes import forks
from recentd.storage.sql.writes.rounds import Round

_PUT = """
    INSERT INTO drafts VALUES (?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET token = excluded.token, lease_holder = excluded.lease_holder"""
_DROP = "DELETE FROM drafts WHERE id = ?"
_END_OF_STEP = f"""
    SELECT min(id) FROM (
        SELECT id, sum(size) OVER (ORDER BY id) AS bytes, row_number() OVER (ORDER BY id) AS number FROM (
            SELECT id, length({{column}}) AS size FROM {{table}} WHERE id BETWEEN ? AND ? ORDER BY id LIMIT {STEP_ROWS}
        ) AS sizes
    ) AS sums WHERE bytes >= {STEP_BYTES} OR number = {STEP_ROWS}"""
# The tables by id range, each with its largest column. Those of the second kind go only with their conversation.
_BY_SEQ = {"messages": "message", "memos": "body"}
_OF_ERASED = {"displaced": "message", "vectors": "body", "prefixes": "hash"}
# The others: each with its key, the column that holds its seq, and how many rows make a step.
_BY_KEY = [("receipts", "key", "seq", STEP_ROWS), ("past", "kind, through", "through", STEP_ROWS // 10)]


def stage(round_: Round, write: Stage) -> Draft | None:
    head, draft = write.head, write.draft
    if not round_.is_current(head) or (draft.conversation and not is_intact(round_.transaction, draft)):
        return None
    if not draft.conversation:
        remove_hidden(round_, head.id)
        draft = Draft(head.id or next(round_.new_ids), draft.token)
        round_.transaction.execute(_PUT, *draft, round_.identity.holder)
    base = draft.conversation << 32
    round_.queue(ADD_MESSAGE, *[(base | e.seq, e.time, e.tokens, e.message) for e in write.entries])
    if piece := write.piece:
        round_.queue("INSERT INTO pieces ROWS(bigint, bigint, bytea)", (base | piece.seq, piece.n, piece.body))
    if write.fork:
        forks.copy_the_rest(round_.transaction, draft.conversation, write.fork)
    return draft


def is_intact(session: Session, draft: Draft) -> bool:
    return bool(list(session.execute("SELECT 1 FROM drafts WHERE id = ? AND token = ?", *draft)))


def finish(session: Session, draft: Draft) -> None:
    session.execute(_DROP, draft.conversation)


def abandon(session: Session, token: int) -> None:
    session.execute("UPDATE drafts SET token = 0 WHERE token = ?", token)


def abandoned(session: Session, identity: DaemonIdentity) -> Draft | None:
    """One that was given up, or whose daemon has gone."""
    sql = f"SELECT id, token FROM drafts c WHERE token = 0 OR NOT ({identity.holder_running_sql}) LIMIT 1"
    return next((Draft(*row) for row in session.execute(sql)), None)


def discard(session: Session, draft: Draft) -> bool:
    """One step. Returns whether there is more to do."""
    if not is_intact(session, draft):
        return False

    return remove_some(session, draft.conversation, last_visible(session, draft.conversation))


def remove_some(session: Session, conversation: int, keep: int | None) -> bool:
    """Removes a step's worth of the rows past the seq `keep`, or with None of all, and notes whether more are left."""
    tables, first = (_BY_SEQ | _OF_ERASED, 0) if keep is None else (_BY_SEQ, keep + 1)
    ids = id_range(conversation, first)
    more = (
        _remove_piece(session, *ids)
        or any(_remove_rows(session, table, column, *ids) for table, column in tables.items())
        or any(_remove_keyed(session, conversation, first, *table) for table in _BY_KEY)
    )
    if more:
        session.execute(_PUT, conversation, 0, 0)
    else:
        session.execute(_DROP, conversation)
    return more


def remove_all(session: Session, conversation: int, keep: int | None) -> None:
    while remove_some(session, conversation, keep):
        pass


def remove_hidden(round_: Round, conversation: int) -> None:
    """Clears the way for a change. There is something to remove only after a failure, or beside another daemon."""
    if conversation in round_.drafted:
        remove_all(round_.transaction, conversation, last_visible(round_.transaction, conversation))


def last_visible(session: Session, conversation: int) -> int | None:
    return next((row[0] for row in session.execute("SELECT last FROM conversations WHERE id = ?", conversation)), None)


def _remove_piece(session: Session, low: int, high: int) -> bool:
    found = list(session.execute("SELECT id, n FROM pieces WHERE id BETWEEN ? AND ? LIMIT 1", low, high))
    if found:
        session.execute("DELETE FROM pieces WHERE id = ? AND n = ?", *found[0])
    return bool(found)


def _remove_rows(session: Session, table: str, column: str, low: int, high: int) -> bool:
    [(end,)] = session.execute(_END_OF_STEP.format(table=table, column=column), low, high)
    session.execute(f"DELETE FROM {table} WHERE id BETWEEN ? AND ?", low, end or high)
    return end is not None


def _remove_keyed(session: Session, conversation: int, first: int, table: str, key: str, seq: str, rows: int) -> bool:
    some = f"SELECT conversation, {key} FROM {table} WHERE conversation = ? AND {seq} >= ? LIMIT"
    session.execute(f"DELETE FROM {table} WHERE (conversation, {key}) IN ({some} {rows})", conversation, first)
    return bool(list(session.execute(f"{some} 1", conversation, first)))
