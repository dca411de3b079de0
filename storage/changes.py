"""The writes. `Store.commit` applies a group of them in one transaction. `sql/writes` says how to add a kind."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

from recentd.protocol.limits import MIB
from recentd.protocol.replies import JobRecord
from recentd.storage.past import Past
from recentd.storage.records import (
    BreakerState,
    ConversationBackoff,
    Entry,
    Head,
    Layout,
    Memo,
    Receipt,
    Settings,
    Tally,
)
from recentd.storage.search.records import VectorBlock

R_co = TypeVar("R_co", covariant=True)


class Write(Struct, Generic[R_co]):
    """The type argument is the type of its result."""

    @property
    def erases(self) -> bool:
        """Whether it removes text that must leave no trace, which `Store.scrub` sees to."""
        return False


class Lease(Enum):
    """The right to summarise a conversation, which one daemon has at a time."""

    GRANTED = auto()
    HELD = auto()  # by another daemon; also if the conversation is gone, or a memo covers the start of a new job
    ORPHANED = auto()  # held by a daemon that is no longer connected, so its job is not worth waiting for


class Rewrite(Struct, frozen=True):
    """Rows that are overwritten for good. The search index is dropped with them."""

    messages: list[Entry]
    displaced: list[tuple[int, Entry]]  # each with its place among the displaced, from 1
    memos: list[Memo]
    past: list[Past]


class Draft(NamedTuple):
    """The messages of one large change, stored but not visible yet."""

    conversation: int  # 0 until its first Stage
    token: int  # random, and not 0


class Piece(NamedTuple):
    seq: int
    n: int
    body: bytes


class ForkPart(NamedTuple):
    """Seqs `first..last` of a fork that takes `0..total` from the conversation `source`."""

    source: int
    first: int
    last: int
    total: int


class Change(Write[Head | Receipt | None], kw_only=True):
    """One atomic change to a conversation, applied only if `head` is still current, in the order of the fields.

    Returns the new Head; or None if `head` is stale (for id 0: if the name is taken); or, with nothing changed,
    the earlier Receipt if the key of one of `receipts` is known.
    """

    head: Head
    time: float  # becomes `updated` if messages are added or removed, and `created` for id 0
    last: int
    backlog: bool
    source: Head | None = None  # a fork: copy its messages and memos through `last`; the result is None if it is stale
    truncate: int | None = None  # drop messages, memos, receipts and index entries past this seq (at 0: every memo)
    displace: bool = False  # keep the dropped messages among the displaced
    replaced: tuple[Entry, ...] = ()  # overwritten in place; the old message joins the displaced
    amended: tuple[Entry, ...] = ()  # overwritten in place, with the same text
    displaced: tuple[Entry, ...] = ()  # added to the displaced, as an import brings them back
    entries: list[Entry] = []
    draft: Draft | None = (
        None  # it already holds `entries`, or all that a fork copies; if it is lost, the result is None
    )
    prefix_hashes: Sequence[bytes] = ()  # the gateway's, one for each of `entries`
    past: Sequence[Past] = ()  # where the same kind is stored for the same `through`, that one stays
    rewrite: Rewrite | None = None
    tally: Tally | None = None  # None has the next load count the messages again
    owner: str | None = None  # None leaves it as it is, and "" removes it
    receipts: Sequence[Receipt] = ()  # one for each append that had a key
    settings: Settings | None = None  # None leaves it as it is
    layout: Layout | None = None
    memo: Memo | None = None  # becomes the newest: any memo that covers as much or more is dropped
    job: JobRecord | None = None  # as for JobNote

    @property
    def erases(self) -> bool:
        return self.rewrite is not None


class Stage(Write[Draft | None]):
    """Adds to a draft. Returns None if `head` is stale or the draft is lost."""

    head: Head
    draft: Draft
    entries: Sequence[Entry] = ()  # one whose message is empty has it in pieces
    piece: Piece | None = None
    fork: ForkPart | None = None  # copies its memos, receipts and prefixes


class Abandon(Write[None]):
    """Leaves the draft with this token to `Store.scrub`."""

    token: int

    @property
    def erases(self) -> bool:
        return True


class Discard(Write[bool]):
    """Removes some of a draft, or with the token 0, of what a rewind or an Erase has hidden. True if more is left."""

    draft: Draft


class Check(Write[Head | None]):
    """Changes nothing. Returns `head` if it is still current, else None."""

    head: Head


class Erase(Write[Head | None]):
    """Removes a conversation; `Store.scrub` overwrites it later. Returns `head`, or None if that is stale."""

    head: Head

    @property
    def erases(self) -> bool:
        return True


class JobNote(Write[Lease]):
    """Adds or updates a job record, of which the newest MAX_JOB_RECORDS are kept.

    A running record takes or renews the conversation's lease and sets its backlog flag; any other gives the lease
    up. Unless the lease is granted, nothing changes.
    """

    conversation: int
    job: JobRecord
    redo: bool = False  # it is meant to replace a memo


class BackoffNote(Write[None]):
    conversation: int
    backoff: ConversationBackoff | None


class BreakerNote(Write[None]):
    breaker_state: BreakerState


class IndexBatch(Write[bool]):
    """Adds messages `after + 1 ..` to the search index. Returns False if they or the index have changed since."""

    conversation: int
    epoch: int  # the conversation's count of truncations and replacements when the messages were read
    after: int
    rows: list[tuple[int, set[str]]]  # seq and terms. The last may be only the start of a long message
    traits: bytes  # two for each message that this batch completes


class OwnerIndexBatch(Write[bool]):
    """Adds messages to the index of their owner. Returns False if any of their conversations has changed since."""

    owner: bytes
    parts: list[IndexBatch]
    continues: bool  # the first part has more of a long message, whose start came in the batch before


class VectorBatch(Write[bool]):
    """Adds embeddings, and drops another model's. Returns False if the messages or their vectors have changed since."""

    epoch: int
    model: str
    block: VectorBlock


class IndexSweep(Write[None]):
    """Deletes some of the index entries of deleted or rewound messages."""


AnyWrite = (
    Change
    | Stage
    | Abandon
    | Discard
    | Check
    | Erase
    | JobNote
    | BackoffNote
    | BreakerNote
    | IndexBatch
    | OwnerIndexBatch
    | VectorBatch
    | IndexSweep
)
WriteResult = Head | Receipt | Draft | Lease | bool | None

STEP_BYTES, STEP_ROWS = MIB // 2, 1_000  # how much of a large change one commit takes
MAX_JOB_RECORDS = 100
LEASE_SECONDS = 15.0
