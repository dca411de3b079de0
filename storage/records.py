"""What is stored, and the writes that change it. Structs are stored as msgpack maps, so fields may be added."""

from enum import Enum, auto
from typing import Any, Generic, TypeVar

from msgspec import Struct

from recentd.protocol.replies import JobRecord

R_co = TypeVar("R_co", covariant=True)


class Entry(Struct, frozen=True, gc=False):
    seq: int
    time: str  # ISO 8601, as the caller gave it
    tokens: int
    message: bytes  # msgpack, as the caller gave it


class Memo(Struct, frozen=True):
    """A summary of messages `1..covered`."""

    covered: int
    text: str
    aged: float  # when a summariser was last asked to separate outdated facts from current ones


class Calibration(Struct, frozen=True):
    """How the provider's counts relate to ours: theirs = scale * ours + offset."""

    scale: float
    offset: int
    ours: int  # the last report
    theirs: int
    evidence: float  # how many of our tokens `scale` was estimated from


class Settings(Struct, frozen=True, omit_defaults=True):
    """The small, durable facts of a conversation."""

    generation: int  # new after a rewind or a re-creation
    choices: dict[str, Any] = {}  # the policy keys that it set itself
    system: int = 0  # how many system messages it starts with
    first_user: int = 0
    pins: tuple[int, ...] = ()
    thinking_from: int = 0  # signed thinking before this seq is left out
    revision: int = 0  # rises when a message that was already served changes outside a step
    recalled: bool = False  # the last context held a recall block that the next will lack
    calibration: Calibration | None = None


class Identifier(Struct, frozen=True, array_like=True, gc=False):
    """A line of the ledger."""

    text: str
    first: int  # the seq where it was first seen
    last: int
    weight: float  # the highest weight of any mention
    tokens: int


class Excerpt(Struct, frozen=True, omit_defaults=True):
    """A user's message, as much of it as the opening could show."""

    seq: int
    text: str
    media: tuple[dict[str, Any], ...] = ()
    media_tokens: int = 0
    whole: bool = True


class Layout(Struct, frozen=True, omit_defaults=True):
    """The parts of a window that stay the same between two steps. The default is one that has never stepped."""

    start: int = 0  # the first verbatim message
    covered: int = -1  # of the memo in the opening
    opening: bytes = b""  # the opening user message, msgpack
    bridge: bool = False  # an acknowledgement keeps the opening apart from a user message after it
    parts: dict[str, int] = {}  # their tokens, by section
    task: Excerpt | None = None
    request: Excerpt | None = None  # the newest user message before `start`, shown if no later one is verbatim
    digest: str = ""  # a summary, made without a model, of the messages between `covered` and `start`
    ledger: tuple[Identifier, ...] = ()
    clips: tuple[Entry, ...] = ()  # shown in place of the stored messages with the same seq
    unfit: bool = False  # the fixed part leaves no room, so the window holds nothing
    mark: int = 0  # identifies this layout in cursors
    redacted: bool = False  # its digest, ledger and memo hold no credentials, as those of format 1 may


class ConversationBackoff(Struct, frozen=True):
    """A conversation's own failures to be summarised."""

    failures: int
    retry_at: float
    error: str
    generation: int  # these three describe the input that failed
    covered: int
    last: int


class BreakerState(Struct, frozen=True):
    """The state of the shared breaker. No failures means closed."""

    failures: int = 0
    retry_at: float = 0.0
    not_before: float = 0.0  # the endpoint's own Retry-After
    error: str | None = None


class Head(Struct, frozen=True):
    """Which conversation, as of which write. An `id` of 0 means not stored yet.

    Each write draws a random `version`: a counter would repeat after a failover that lost the last write.
    """

    name: str
    id: int = 0
    version: int = 0
    created: float = 0.0


class Stored(Struct, frozen=True):
    """A conversation as it is loaded: its window, never its whole history."""

    head: Head
    last: int
    updated: float
    backlog: bool
    settings: Settings
    layout: Layout
    memo: Memo | None  # the newest
    entries: list[Entry]  # in order: system messages, pins, and all from `layout.start` on that has no clip
    backoff: ConversationBackoff | None


class Receipt(Struct, frozen=True):
    """An idempotency key and what was stored under it. Both fields are hashes, so neither holds text."""

    key: bytes
    content: bytes
    seq: int


class Indexed(Struct, frozen=True):
    """What the search index knows of messages `first..last`."""

    epoch: int
    first: int
    last: int
    traits: bytes
    postings: dict[str, set[int]]  # term: the seqs that hold it


# Writes. `Store.commit` applies a group of them in one transaction. `sql/writes` says how to add a kind.


class Write(Struct, Generic[R_co]):
    """The type argument is the type of its result."""


class Lease(Enum):
    """The right to summarise a conversation, which one daemon has at a time."""

    GRANTED = auto()
    HELD = auto()  # by another daemon; also if the conversation is gone, or a memo covers the start of a new job
    ORPHANED = auto()  # held by a daemon that is no longer connected, so its job is not worth waiting for


class Change(Write[Head | Receipt | None], kw_only=True):
    """One atomic change to a conversation, applied only if `head` is still current, in the order of the fields.

    Returns the new Head; or None if `head` is stale (for id 0: if the name is taken); or, with nothing changed,
    the earlier Receipt if `receipt.key` is known.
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
    receipt: Receipt | None = None
    settings: Settings | None = None  # None leaves it as it is
    layout: Layout | None = None
    memo: Memo | None = None  # becomes the newest: any memo that covers as much or more is dropped
    job: JobRecord | None = None  # as for JobNote


class Check(Write[Head | None]):
    """Changes nothing. Returns `head` if it is still current, else None."""

    head: Head


class Erase(Write[Head | None]):
    """Removes a conversation; `Store.scrub` overwrites it later. Returns `head`, or None if that is stale."""

    head: Head


class JobNote(Write[Lease]):
    """Adds or updates a job record, of which the newest MAX_JOB_RECORDS are kept.

    A running record takes or renews the conversation's lease and sets its backlog flag; any other gives the lease
    up. Unless the lease is granted, nothing changes.
    """

    conversation: int
    job: JobRecord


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


class IndexSweep(Write[None]):
    """Deletes some of the index entries of deleted or rewound messages."""


AnyWrite = Change | Check | Erase | JobNote | BackoffNote | BreakerNote | IndexBatch | IndexSweep
WriteResult = Head | Receipt | Lease | bool | None

MAX_JOB_RECORDS = 100
LEASE_SECONDS = 15.0
