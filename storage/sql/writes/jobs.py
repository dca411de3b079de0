"""What summary jobs store: their records, the lease, and the backoff after failures."""

from msgspec.msgpack import encode

from recentd.protocol.replies import JobRecord
from recentd.storage.changes import LEASE_SECONDS, MAX_JOB_RECORDS, BackoffNote, BreakerNote, JobNote, Lease
from recentd.storage.sql.database import Transaction, xor_generation
from recentd.storage.sql.schema import BACKOFF, PUT_DOCUMENT, id_range, row_id
from recentd.storage.sql.writes.rounds import LeaseAndEpoch, Round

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


def apply_job_note(round_: Round, note: JobNote) -> Lease:
    state = round_.states.get(note.conversation)
    if state is None or state.holder not in (0, round_.identity.holder):
        return Lease.ORPHANED if state and state.orphaned else Lease.HELD
    if note.job.id != state.job and not note.redo and _is_already_summarised(round_.transaction, note):
        return Lease.HELD
    record_job(round_, note.conversation, note.job)
    return Lease.GRANTED


def record_job(round_: Round, conversation: int, job: JobRecord) -> None:
    """Stores the record. Takes, renews or releases the lease too, unless another daemon holds it."""
    state = round_.states.get(conversation, LeaseAndEpoch())
    round_.queue(_PUT_JOB, (conversation, job.id, encode(job)))
    if job.id != state.job:  # this adds at most one record, so at most one has to go
        round_.queue(_DROP_OLDEST_JOB, (conversation,))
    if state.holder not in (0, round_.identity.holder):
        return
    # It runs last, because it updates the row that a Change inserts, and overrides that Change's backlog flag.
    set_lease = _SET_LEASE.format(now=round_.identity.now_sql)
    if job.outcome == "running":
        round_.queue_last(set_lease, (conversation, round_.identity.holder, job.id, LEASE_SECONDS))
    elif job.id >= state.job:  # the end of an earlier job must not release the lease of a later one
        round_.queue_last(set_lease, (conversation, 0, job.id, 0.0))


def save_backoff(round_: Round, note: BackoffNote) -> None:
    if note.conversation in round_.states:
        backoff = note.backoff and xor_generation(note.backoff, round_.transaction)
        round_.queue(PUT_DOCUMENT, (row_id(note.conversation, BACKOFF), encode(backoff)))


def save_breaker(round_: Round, note: BreakerNote) -> None:
    daemon = round_.identity.daemon
    round_.transaction.execute("DELETE FROM outages WHERE daemon = ?", daemon)
    if note.breaker_state.failures:
        round_.transaction.execute("INSERT INTO outages VALUES (?, ?)", daemon, encode(note.breaker_state))


def _is_already_summarised(transaction: Transaction, note: JobNote) -> bool:
    """Whether this is a new job for messages that a memo has covered since its daemon loaded them."""
    sql = """
        SELECT id FROM memos WHERE id BETWEEN ? AND ?
        AND NOT EXISTS (SELECT 1 FROM jobs WHERE conversation = ? AND id = ?) LIMIT 1"""
    memos = id_range(note.conversation, note.job.range[0])
    return bool(list(transaction.execute(sql, *memos, note.conversation, note.job.id)))
