"""Every kind of write: what must be locked and read for it, and the function that applies it."""

from typing import assert_never

from recentd.storage.changes import (
    AnyWrite,
    BackoffNote,
    BreakerNote,
    Change,
    Check,
    Erase,
    IndexBatch,
    IndexSweep,
    JobNote,
    OwnerIndexBatch,
    VectorBatch,
    WriteResult,
)
from recentd.storage.search import index, owner_index, vectors
from recentd.storage.sql.writes import conversations, jobs
from recentd.storage.sql.writes.rounds import Needs, Round, subject_of


def needs(write: AnyWrite) -> Needs:
    match write:
        case Change():
            heads = [write.head, write.source] if write.source else [write.head]
            return Needs(
                [subject_of(head) for head in heads],
                heads=heads,
                receipt=write.receipt,
                state_of=write.head.id if write.job else 0,
                new_id=not write.head.id,
            )
        case Check():
            return Needs([subject_of(write.head)], heads=[write.head], read_only=True)
        case Erase():
            return Needs([write.head.id, write.head.name], heads=[write.head])
        case JobNote() | BackoffNote() | IndexBatch():
            return Needs([write.conversation], state_of=write.conversation)
        case OwnerIndexBatch():
            return Needs(list({part.conversation for part in write.parts}))
        case VectorBatch():
            return Needs([write.block.conversation], state_of=write.block.conversation)
        case BreakerNote() | IndexSweep():
            return Needs([])
        case _:
            assert_never(write)


def apply(round_: Round, write: AnyWrite) -> WriteResult:
    match write:
        case Change():
            return conversations.apply_change(round_, write)
        case Check():
            return write.head if round_.is_current(write.head) else None
        case Erase():
            return conversations.erase(round_, write.head)
        case JobNote():
            return jobs.apply_job_note(round_, write)
        case BackoffNote():
            jobs.save_backoff(round_, write)
        case BreakerNote():
            jobs.save_breaker(round_, write)
        case IndexBatch():
            return round_.has_epoch(write.conversation, write.epoch) and index.add(round_.transaction, write)
        case OwnerIndexBatch():
            return owner_index.add(round_.transaction, write)
        case VectorBatch():
            return round_.has_epoch(write.block.conversation, write.epoch) and vectors.add(round_.transaction, write)
        case IndexSweep():
            index.sweep(round_.transaction)
        case _:
            assert_never(write)
    return None
