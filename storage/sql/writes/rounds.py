"""A round is a set of writes in which no conversation appears twice, so that they can share their statements.

It reads what all its writes need at once. Each write is then decided in Python and queues its rows. At the end, each
statement runs once, over all the rows that were queued for it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from recentd.storage.records import (
    Head,
    Receipt,
)
from recentd.storage.sql.database import Row, Transaction
from recentd.storage.sql.identity import DaemonIdentity
from recentd.storage.sql.schema import name_columns

# Stale heads, idempotency keys that are already used, and drafts. There are usually none, so no rows reach Python.
_CONFLICTS = """
    WITH v(id, version, key) AS (ROWS(bigint, bigint, bytea))
    SELECT v.id, coalesce(c.row_version, -1) <> v.version, r.key, r.content, r.seq, d.id FROM v
    LEFT JOIN conversations c ON c.id = v.id
    LEFT JOIN receipts r ON r.conversation = v.id AND r.key = v.key AND r.seq <= c.last
    LEFT JOIN drafts d ON d.id = v.id
    WHERE coalesce(c.row_version, -1) <> v.version OR r.seq IS NOT NULL OR d.id IS NOT NULL"""
_TAKEN_NAMES = """
    WITH v(stem, digest) AS (ROWS(bytea, bytea))
    SELECT n.stem, n.rest FROM v CROSS JOIN names n WHERE n.stem = v.stem AND n.digest = v.digest"""
_STATES = """
    WITH v(id) AS (ROWS(bigint))
    SELECT c.id, CASE WHEN {active} THEN lease_holder ELSE 0 END, lease_job, epoch,
        CASE WHEN {active} AND lease_holder <> {holder} THEN NOT {connected} ELSE false END
    FROM v CROSS JOIN conversations c WHERE c.id = v.id"""


class Needs(NamedTuple):
    """What must be locked and read before a write is applied."""

    subjects: Sequence[int | str]  # the ids of the conversations that it depends on, and names that it takes or frees
    heads: Sequence[Head] = ()  # to be checked, for `Round.is_current`
    receipts: Sequence[Receipt] = ()  # to be looked up in the conversation of the first head, for `Round.receipts`
    state_of: int = 0  # a conversation, for `Round.states`
    new_id: bool = False  # it may take one from `Round.new_ids`
    read_only: bool = False  # its subjects need no lock


class LeaseAndEpoch(NamedTuple):
    holder: int = 0  # 0 if the lease is free
    job: int = 0
    epoch: int = 0
    orphaned: bool = False  # the lease has not expired, but its holder is no longer connected


def subject_of(head: Head) -> int | str:
    """A conversation that is not stored yet has only a name."""
    return head.id or head.name


class Round:
    def __init__(self, transaction: Transaction, identity: DaemonIdentity, needs: Sequence[Needs]) -> None:
        self.transaction = transaction
        self.identity = identity
        self._queued: defaultdict[str, list[Row]] = defaultdict(list)
        self._queued_last: defaultdict[str, list[Row]] = defaultdict(list)

        heads: list[Row] = []
        names: list[Row] = []
        for need in needs:
            for head in need.heads:
                if head.id:
                    version = head.version ^ transaction.server_start
                    if need.receipts and head is need.heads[0]:
                        heads += [(head.id, version, receipt.key) for receipt in need.receipts]
                    else:
                        heads.append((head.id, version, b""))
                else:
                    stem, _, digest = name_columns(head.name)
                    names.append((stem, digest))

        # Every query is sent before any result is read, which makes one round trip to PostgreSQL.
        conflicts = transaction.batch(_CONFLICTS, heads)
        taken_names = transaction.batch(_TAKEN_NAMES, names)
        states_sql = _STATES.format(
            active=identity.lease_active_sql, holder=identity.holder, connected=identity.holder_connected_sql
        )
        states = transaction.batch(states_sql, [(need.state_of,) for need in needs if need.state_of])
        id_count = sum(need.new_id for need in needs)
        id_rows = transaction.new_ids(id_count) if id_count else ()

        self.new_ids: Iterator[int] = iter([row[0] for row in id_rows])
        self.states: dict[int, LeaseAndEpoch] = {row[0]: LeaseAndEpoch(*row[1:]) for row in states}
        self.receipts: dict[int, Receipt] = {}  # by conversation: what is stored under a used key
        self._stale: set[int | str] = {(stem + rest).decode() for stem, rest in taken_names}
        self.drafted: set[int] = set()  # the conversations that have hidden rows
        for conversation, stale, key, content, seq, drafted in conflicts:
            if drafted:
                self.drafted.add(conversation)
            if stale:
                self._stale.add(conversation)
            elif seq is not None:
                self.receipts[conversation] = Receipt(key, content, seq)

    def is_current(self, head: Head) -> bool:
        """Whether nothing was written since `head`. For id 0: whether the name is free."""
        return subject_of(head) not in self._stale

    def has_epoch(self, conversation: int, epoch: int) -> bool:
        """Whether the conversation exists, and none of its messages has changed since `epoch` was read."""
        state = self.states.get(conversation)
        return state is not None and state.epoch == epoch ^ self.transaction.server_start

    def queue(self, sql: str, *rows: Row) -> None:
        """Adds rows for a batch statement. Statements run in the order in which the round first saw them."""
        self._queued[sql] += rows

    def queue_last(self, sql: str, *rows: Row) -> None:
        """Like `queue`, for a statement that must run after all of those."""
        self._queued_last[sql] += rows

    def flush(self) -> None:
        for sql, rows in chain(self._queued.items(), self._queued_last.items()):
            self.transaction.batch(sql, rows)
