"""Applies a group of writes inside one transaction, in few statements.

The group is cut into waves in which no conversation appears twice. A wave asks its questions together, judges each
write in Python, and then writes each table with one statement.
"""

import functools
import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import attrs
from msgspec.msgpack import encode
from msgspec.structs import replace

from recentd.protocol.replies import JobRecord
from recentd.storage.records import (
    LEASE_SECONDS,
    MAX_JOB_RECORDS,
    AnyWrite,
    BackoffNote,
    BreakerNote,
    Change,
    Check,
    ConversationBackoff,
    Erase,
    Head,
    IndexSweep,
    JobNote,
    Lease,
    Receipt,
    Settings,
)
from recentd.storage.search import index
from recentd.storage.sql.database import Row, Session, Transaction
from recentd.storage.sql.schema import BACKOFF, LAYOUT, MAX_N, SETTINGS, SPANNED_TABLES, key, name_columns, span

G = TypeVar("G", Settings, ConversationBackoff)


@attrs.frozen
class Author:
    """The daemon that writes."""

    daemon: bytes  # the same after a restart
    holder: int  # new at each start
    now: str  # SQL for the lease clock
    leased: str  # SQL: whether the lease of the conversation `c` still runs
    attended: str  # SQL: whether its holder is connected

    @functools.cached_property
    def states_sql(self) -> str:
        return _STATES.format(leased=self.leased, holder=self.holder, attended=self.attended)


class _State(NamedTuple):
    holder: int  # 0 if the lease is free
    job: int
    epoch: int
    orphaned: bool = False  # the lease runs, but its holder has gone


# In the usual case this gives no rows, and so costs no Python.
_OBSTACLES = """
    WITH v(id, version, key) AS (ROWS(bigint, bigint, bytea))
    SELECT v.id, coalesce(c.row_version, -1) <> v.version, r.content, r.seq FROM v
    LEFT JOIN conversations c ON c.id = v.id
    LEFT JOIN receipts r ON r.conversation = v.id AND r.key = v.key
    WHERE coalesce(c.row_version, -1) <> v.version OR r.seq IS NOT NULL"""
_TAKEN = """
    WITH v(stem, digest) AS (ROWS(bytea, bytea))
    SELECT n.stem, n.rest FROM v CROSS JOIN names n WHERE n.stem = v.stem AND n.digest = v.digest"""
_STATES = """
    WITH v(id) AS (ROWS(bigint))
    SELECT c.id, CASE WHEN {leased} THEN lease_holder ELSE 0 END, lease_job, epoch,
        CASE WHEN {leased} AND lease_holder <> {holder} THEN NOT {attended} ELSE false END
    FROM v CROSS JOIN conversations c WHERE c.id = v.id"""

_ADD_NAME = "INSERT INTO names ROWS(bigint, bytea, bytea, bytea, float8)"
_ADD_HEAD = (
    "INSERT INTO conversations (id, row_version, last, updated, backlog) ROWS(bigint, bigint, bigint, float8, bigint)"
)
_ADVANCE_HEAD = """
    WITH v(id, version, last, touched, time, backlog) AS (ROWS(bigint, bigint, bigint, bigint, float8, bigint))
    UPDATE conversations AS c SET row_version = v.version, last = v.last, backlog = v.backlog,
        updated = CASE WHEN v.touched = 1 THEN v.time ELSE updated END
    FROM v WHERE c.id = v.id"""
_ADD_MESSAGE = "INSERT INTO messages ROWS(bigint, text, bigint, bytea)"
_ADD_RECEIPT = "INSERT INTO receipts ROWS(bigint, bytea, bytea, bigint)"
_PUT_DOCUMENT = "INSERT INTO documents ROWS(bigint, bytea) ON CONFLICT (id) DO UPDATE SET body = excluded.body"
_DROP_SPAN = """
    WITH v(low, high) AS (ROWS(bigint, bigint))
    DELETE FROM {table} WHERE id IN (SELECT t.id FROM v CROSS JOIN {table} t WHERE t.id BETWEEN v.low AND v.high)"""
_DROP_MEMOS = _DROP_SPAN.format(table="memos")
_ADD_MEMO = "INSERT INTO memos ROWS(bigint, bytea)"
_PUT_JOB = (
    "INSERT INTO jobs ROWS(bigint, bigint, bytea) ON CONFLICT (conversation, id) DO UPDATE SET body = excluded.body"
)
_DROP_OLDEST_JOB = f"""
    WITH v(id) AS (ROWS(bigint))
    DELETE FROM jobs WHERE (conversation, id) IN (
        SELECT v.id, (SELECT id FROM jobs WHERE conversation = v.id ORDER BY id DESC LIMIT 1 OFFSET {MAX_JOB_RECORDS})
        FROM v)"""
_SET_LEASE = """
    WITH v(id, holder, job, seconds) AS (ROWS(bigint, bigint, bigint, float8))
    UPDATE conversations AS c SET lease_holder = v.holder, lease_job = v.job, lease_until = {now} + v.seconds,
        backlog = CASE WHEN v.holder = 0 THEN backlog ELSE 1 END
    FROM v WHERE c.id = v.id"""
_IN_ORDER = (
    _ADD_NAME, _ADD_HEAD, _ADVANCE_HEAD, _ADD_MESSAGE, _ADD_RECEIPT, _PUT_DOCUMENT, _DROP_MEMOS, _ADD_MEMO, _PUT_JOB,
    _DROP_OLDEST_JOB,
)  # fmt: skip

_DISPLACE = f"""
    INSERT INTO displaced
    SELECT coalesce((SELECT max(id) FROM displaced WHERE id BETWEEN ? AND ?), ?) + row_number() OVER (ORDER BY id),
        id & {MAX_N}, time, tokens, message
    FROM messages WHERE id BETWEEN ? AND ?"""


def apply(transaction: Transaction, author: Author, writes: Sequence[AnyWrite]) -> list[Any]:
    waves: list[list[int]] = []
    next_wave: dict[int | str, int] = {}
    changed: set[int | str] = set()
    for place, write in enumerate(writes):
        subjects = _subjects(write)
        number = max([next_wave.get(subject, 0) for subject in subjects], default=0)
        if number == len(waves):
            waves.append([])
        waves[number].append(place)
        for subject in subjects:
            next_wave[subject] = number + 1
        if not isinstance(write, Check):
            changed.update(subjects)

    transaction.lock([s for s in changed if isinstance(s, str)], [s for s in changed if isinstance(s, int)])
    results: list[Any] = [None] * len(writes)
    for places in waves:
        wave = _Wave(transaction, author, [writes[place] for place in places])
        for place in places:
            results[place] = wave.judge(writes[place])
        wave.finish()
    return results


def toggle_generation(record: G, session: Session) -> G:
    """To its stored form, or back: see `Session.server_start`."""
    return replace(record, generation=record.generation ^ session.server_start)


def _subjects(write: AnyWrite) -> tuple[int | str, ...]:
    """The conversations that a write depends on: by id, and by name where it takes a name or frees one."""
    if isinstance(write, Change):
        subject = write.head.id or write.head.name
        return (subject, write.source.id) if write.source else (subject,)
    if isinstance(write, Check):
        return (write.head.id or write.head.name,)
    if isinstance(write, Erase):
        return write.head.id, write.head.name
    if isinstance(write, BreakerNote | IndexSweep):
        return ()
    return (write.conversation,)


class _Wave:
    def __init__(self, transaction: Transaction, author: Author, writes: Sequence[AnyWrite]) -> None:
        self._transaction = transaction
        self._author = author
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)
        self._erased: list[int] = []
        self._stale: set[int | str] = set()
        self._receipts: dict[int, tuple[bytes, int]] = {}
        self._ask(writes)

    def _ask(self, writes: Sequence[AnyWrite]) -> None:
        heads: list[Row] = []
        names: list[Row] = []
        wanted_states: list[Row] = []
        creations = 0

        def ask_about(head: Head, receipt: Receipt | None = None) -> None:
            if head.id:
                version = head.version ^ self._transaction.server_start
                heads.append((head.id, version, receipt.key if receipt else b""))
            else:
                stem, _, digest = name_columns(head.name)
                names.append((stem, digest))

        for write in writes:
            if isinstance(write, Change):
                ask_about(write.head, write.receipt)
                if write.source:
                    ask_about(write.source)
                if not write.head.id:
                    creations += 1
                elif write.job:
                    wanted_states.append((write.head.id,))
            elif isinstance(write, Check | Erase):
                ask_about(write.head)
            elif not isinstance(write, BreakerNote | IndexSweep):
                wanted_states.append((write.conversation,))

        obstacles = self._transaction.batch(_OBSTACLES, heads)
        taken = self._transaction.batch(_TAKEN, names)
        states = self._transaction.batch(self._author.states_sql, wanted_states)
        self._new_ids = [row[0] for row in self._transaction.new_ids(creations)][::-1] if creations else []
        for conversation, stale, content, seq in obstacles:
            if stale:
                self._stale.add(conversation)
            else:
                self._receipts[conversation] = content, seq
        self._stale.update((stem + rest).decode() for stem, rest in taken)
        self._states = {row[0]: _State(*row[1:]) for row in states}

    def judge(self, write: AnyWrite) -> Any:
        """Gives the write's result, and notes the rows that it makes."""
        if isinstance(write, Change):
            return self._change(write)
        if isinstance(write, Check | Erase):
            if not self._stands(write.head):
                return None
            if isinstance(write, Erase) and write.head.id:
                self._erased.append(write.head.id)
            return write.head
        if isinstance(write, BreakerNote):
            self._transaction.execute("DELETE FROM outages WHERE daemon = ?", self._author.daemon)
            if write.outage.failures:
                self._transaction.execute(
                    "INSERT INTO outages VALUES (?, ?)", self._author.daemon, encode(write.outage)
                )
            return None
        if isinstance(write, IndexSweep):
            index.sweep(self._transaction)
            return None
        state = self._states.get(write.conversation)
        if isinstance(write, BackoffNote):
            if state:
                backoff = write.backoff and toggle_generation(write.backoff, self._transaction)
                self._rows[_PUT_DOCUMENT].append((key(write.conversation, BACKOFF), encode(backoff)))
            return None
        if isinstance(write, JobNote):
            if state is None or state.holder not in (0, self._author.holder):
                return Lease.ORPHANED if state and state.orphaned else Lease.HELD
            if write.job.id != state.job and self._is_done_already(write):
                return Lease.HELD
            self._note_job(write.conversation, write.job, state)
            return Lease.GRANTED
        epoch = write.epoch ^ self._transaction.server_start
        return state is not None and state.epoch == epoch and index.add(self._transaction, write)

    def finish(self) -> None:
        for sql in _IN_ORDER:
            if sql in self._rows:
                self._transaction.batch(sql, self._rows[sql])
        if _SET_LEASE in self._rows:
            self._transaction.batch(_SET_LEASE.format(now=self._author.now), self._rows[_SET_LEASE])
        if self._erased:
            self._erase(self._erased)

    def _is_done_already(self, note: JobNote) -> bool:
        """Whether this is a new job for messages that a memo has covered since its daemon loaded them."""
        sql = """
            SELECT id FROM memos WHERE id BETWEEN ? AND ?
            AND NOT EXISTS (SELECT 1 FROM jobs WHERE conversation = ? AND id = ?) LIMIT 1"""
        memos = span(note.conversation, note.job.range[0])
        return bool(list(self._transaction.execute(sql, *memos, note.conversation, note.job.id)))

    def _stands(self, head: Head) -> bool:
        return (head.id or head.name) not in self._stale

    def _change(self, change: Change) -> Head | Receipt | None:
        head, rows = change.head, self._rows
        if not self._stands(head) or (change.source and not self._stands(change.source)):
            return None
        if change.receipt and head.id in self._receipts:
            return Receipt(change.receipt.key, *self._receipts[head.id])

        version = secrets.randbits(63)
        stored_version = version ^ self._transaction.server_start
        if head.id:
            head = Head(head.name, head.id, version, head.created)
            touched = bool(change.entries) or change.truncate is not None
            rows[_ADVANCE_HEAD].append(
                (head.id, stored_version, change.last, int(touched), change.time, int(change.backlog))
            )
        else:
            head = Head(head.name, self._new_ids.pop(), version, change.time)
            rows[_ADD_NAME].append((head.id, *name_columns(head.name), change.time))
            rows[_ADD_HEAD].append((head.id, stored_version, change.last, change.time, int(change.backlog)))
        if change.source or change.truncate is not None or change.replaced or change.amended or change.displaced:
            self._rewrite_history(head.id, change)

        base = head.id << 32
        rows[_ADD_MESSAGE] += [(base | entry.seq, entry.time, entry.tokens, entry.message) for entry in change.entries]
        if change.receipt:
            rows[_ADD_RECEIPT].append((head.id, change.receipt.key, change.receipt.content, change.receipt.seq))
        if change.settings:
            rows[_PUT_DOCUMENT].append((base | SETTINGS, encode(toggle_generation(change.settings, self._transaction))))
        if change.layout:
            rows[_PUT_DOCUMENT].append((base | LAYOUT, encode(change.layout)))
        if change.memo:
            rows[_DROP_MEMOS].append(span(head.id, change.memo.covered))
            rows[_ADD_MEMO].append((base | change.memo.covered, encode(change.memo)))
        if change.job:
            self._note_job(head.id, change.job, self._state(head.id))
        return head

    def _state(self, conversation: int) -> _State:
        return self._states.get(conversation, _State(0, 0, 0))

    def _rewrite_history(self, conversation: int, change: Change) -> None:
        """Forks, rewinds and edits. They are rare, so each takes its own statements."""
        execute = self._transaction.execute

        def displace(first: int, last: int) -> None:
            execute(_DISPLACE, *span(conversation), key(conversation, 0), *span(conversation, first, last))

        if change.source:
            shift = key(conversation, 0) - key(change.source.id, 0)
            copied = span(change.source.id, 0, change.last)
            for table, columns in ("messages", "time, tokens, message"), ("memos", "body"):
                execute(
                    f"INSERT INTO {table} SELECT id + ?, {columns} FROM {table} WHERE id BETWEEN ? AND ?",
                    shift,
                    *copied,
                )
            execute(
                "INSERT INTO receipts SELECT ?, key, content, seq FROM receipts WHERE conversation = ? AND seq <= ?",
                *(conversation, change.source.id, change.last),
            )
        if (keep := change.truncate) is not None:
            index.truncate(self._transaction, conversation, keep)
            if change.displace:
                displace(keep + 1, MAX_N)
            execute("DELETE FROM messages WHERE id BETWEEN ? AND ?", *span(conversation, keep + 1))
            execute("DELETE FROM memos WHERE id BETWEEN ? AND ?", *span(conversation, keep + 1 if keep else 0))
            execute("DELETE FROM receipts WHERE conversation = ? AND seq > ?", conversation, keep)
        if change.replaced:
            index.replace(self._transaction, conversation, [entry.seq for entry in change.replaced])
            for entry in change.replaced:
                displace(entry.seq, entry.seq)
        for entry in change.replaced + change.amended:
            execute(
                "UPDATE messages SET time = ?, tokens = ?, message = ? WHERE id = ?",
                *(entry.time, entry.tokens, entry.message, key(conversation, entry.seq)),
            )
        if change.displaced:
            [(newest,)] = execute("SELECT max(id) FROM displaced WHERE id BETWEEN ? AND ?", *span(conversation))
            numbered = enumerate(change.displaced, (newest or key(conversation, 0)) + 1)
            rows = [(place, entry.seq, entry.time, entry.tokens, entry.message) for place, entry in numbered]
            self._transaction.batch("INSERT INTO displaced ROWS(bigint, bigint, text, bigint, bytea)", rows)
        if keep is not None or change.replaced:
            execute("UPDATE conversations SET epoch = epoch + 1 WHERE id = ?", conversation)

    def _note_job(self, conversation: int, job: JobRecord, state: _State) -> None:
        self._rows[_PUT_JOB].append((conversation, job.id, encode(job)))
        if job.id != state.job:  # a note adds at most one record, so at most one has to go
            self._rows[_DROP_OLDEST_JOB].append((conversation,))
        if state.holder not in (0, self._author.holder):
            return
        if job.outcome == "running":
            self._rows[_SET_LEASE].append((conversation, self._author.holder, job.id, LEASE_SECONDS))
        elif job.id >= state.job:  # the end of an earlier job leaves its successor's lease alone
            self._rows[_SET_LEASE].append((conversation, 0, job.id, 0.0))

    def _erase(self, conversations: list[int]) -> None:
        index.erase(self._transaction, conversations)
        spans = [span(conversation) for conversation in conversations]
        for table in SPANNED_TABLES:
            self._transaction.batch(_DROP_SPAN.format(table=table), spans)
        ids = [(conversation,) for conversation in conversations]
        for table, column in (
            ("receipts", "conversation"),
            ("jobs", "conversation"),
            ("names", "id"),
            ("conversations", "id"),
        ):
            self._transaction.batch(f"DELETE FROM {table} WHERE {column} IN (ROWS(bigint))", ids)
