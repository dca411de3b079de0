"""Every kind of write: what must be locked and read for it, and the function that applies it."""

from typing import assert_never

from recentd.storage.changes import (
    Abandon,
    AnyWrite,
    BackoffNote,
    BreakerNote,
    Change,
    Check,
    Discard,
    Draft,
    Erase,
    IndexBatch,
    IndexSweep,
    JobNote,
    OwnerIndexBatch,
    Stage,
    VectorBatch,
    WriteResult,
)
from recentd.storage.search import index, owner_index, vectors
from recentd.storage.sql.writes import conversations, drafts, jobs
from recentd.storage.sql.writes.rounds import Needs, Round, subject_of


def needs(write: AnyWrite) -> Needs:
    match write:
        case Change():
            heads = [write.head, write.source] if write.source else [write.head]
            return Needs(
                [*map(subject_of, heads), *_subjects_of(write.draft)],
                heads=heads,
                receipts=write.receipts,
                state_of=write.head.id if write.job else 0,
                new_id=not (write.head.id or write.draft),
            )
        case Stage():
            subjects = [subject_of(write.head), *_subjects_of(write.draft)]
            return Needs(subjects, heads=[write.head], new_id=not (write.head.id or write.draft.conversation))
        case Discard():
            return Needs(_subjects_of(write.draft))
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
        case Abandon():
            return Needs([str(write.token)])
        case BreakerNote() | IndexSweep():
            return Needs([])
        case _:
            assert_never(write)


def _subjects_of(draft: Draft | None) -> list[int | str]:
    """Its conversation may have no row to lock, so its id and its token are locked as names."""
    return [draft.conversation, *map(str, draft)] if draft else []


def apply(round_: Round, write: AnyWrite) -> WriteResult:
    match write:
        case Change():
            return conversations.apply_change(round_, write)
        case Stage():
            return drafts.stage(round_, write)
        case Abandon():
            drafts.abandon(round_.transaction, write.token)
        case Discard():
            return drafts.discard(round_.transaction, write.draft)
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
