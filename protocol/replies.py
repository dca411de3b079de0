"""What the daemon sends back. Readers ignore unknown fields, so results may grow.

Messages are generic: the daemon sends stored bytes (`Raw`), and a client decodes them as maps.
"""

from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from recentd.protocol.policy import Policy

M = TypeVar("M")

JobKind = Literal["auto", "count", "catch_up", "backup", "idle", "compact"]
JobOutcome = Literal["running", "merged", "moot", "failed", "cancelled", "interrupted"]
EventKind = Literal[
    "job_started", "job_merged", "job_failed", "job_cancelled", "job_moot", "stepped", "degraded", "dead_letter",
    "breaker", "foreign_file", "lost",
]  # fmt: skip


class Done(Struct):
    """The empty result."""


class Configured(Struct):
    policy: Policy


class Appended(Struct):
    seq: int


class Redacted(Struct):
    count: int  # occurrences replaced in messages, displaced ones included


class Source(Struct, frozen=True):
    """A recalled message."""

    conversation: str
    seq: int


class Standing(Struct, frozen=True):
    """Where the messages stood in a past context."""

    start: int  # the first verbatim message
    covered: int  # the last one that the memo in the opening covered; those between the two were in neither
    clipped: list[int]  # verbatim, but cut or masked
    kept: list[int]  # before `start`, and yet shown in full: system messages, pins and the user's own words


class ContextResult(Struct, Generic[M], omit_defaults=True):
    messages: list[M]
    tokens: int
    budget: int
    degraded: bool
    seq: int
    cursor: str
    keep: int | None = None  # only in answer to a cursor
    whole_tokens: int = 0  # what the whole history would count
    recalled: list[Source] = []
    standing: Standing | None = None  # only with `at`


class Compacted(Struct):
    outcome: Literal["merged", "moot", "nothing"]


class HistoryEntry(Struct, Generic[M]):
    seq: int
    time: str
    message: M


class HistoryPage(Struct, Generic[M]):
    entries: list[HistoryEntry[M]]
    more: bool


class MemoEntry(Struct):
    covered: int
    text: str


class MemoPage(Struct):
    memos: list[MemoEntry]
    more: bool


class Hit(Struct):
    seq: int
    time: str
    text: str
    score: float
    conversation: str = ""


class Hits(Struct):
    hits: list[Hit]


class Usage(Struct):
    input: int = 0  # the whole prompt, cached tokens included
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def add(self, other: "Usage") -> None:
        self.input += other.input
        self.output += other.output
        self.cache_read += other.cache_read
        self.cache_write += other.cache_write


class JobRecord(Struct, frozen=True):
    id: int  # rises within a conversation
    kind: JobKind
    range: tuple[int, int]
    started: str
    outcome: JobOutcome = "running"
    attempts: int = 0
    duration: float = 0.0
    usage: Usage | None = None
    error: str | None = None
    requests: int = 0  # to the model; one attempt can take several


class JobList(Struct):
    jobs: list[JobRecord]


class Listing(Struct):
    name: str
    seq: int
    created: float  # Unix time
    updated: float
    backlog: bool


class Names(Struct, omit_defaults=True):
    names: list[str]
    more: bool
    details: list[Listing] | None = None


class Breaker(Struct):
    state: Literal["closed", "open", "probing"]
    failures: int
    retry_in: float
    error: str | None


class Savings(Struct, frozen=True):
    """The contexts served, beside sending the whole history each time. It does not measure the answers."""

    requests: int = 0
    sent: int = 0  # tokens
    whole: int = 0
    bill: int = 0  # with prompt caching and the summaries, in units of one uncached input token
    whole_bill: int = 0


class Gauge(Struct):
    """A live conversation at a glance."""

    name: str
    seq: int
    tokens: int
    budget: int
    fill: float  # of the room
    degraded: bool
    job: JobKind | None
    savings: Savings = Savings()


class ConversationStatus(Struct):
    gauge: Gauge
    policy: Policy
    choices: dict[str, Any]  # the policy keys that this conversation set itself
    parts: dict[str, int]  # tokens by part of the window, in order, before scaling
    scale: float
    room: int
    start: int  # the first verbatim message
    covered: int  # the last message that the newest memo covers
    memo: str | None
    ledger: list[str]
    pins: list[int]
    pending: tuple[int, int] | None  # out of the window and not yet summarised
    waiting_for: str | None  # in words, why a wanted summary is not there yet
    failures: int
    dead_letter: bool
    system: list[Any] | None = None  # what `system` has put in the place of another number of stored messages
    redactions: list[str] = []  # a salted hash of each redacted text


class StatusResult(Struct):
    version: str
    pid: int
    uptime: float
    store: str  # the database file, or the PostgreSQL address without its password
    data: str
    summarizer: str
    breaker: Breaker
    counters: dict[str, int]  # totals since the start
    levels: dict[str, int]  # live conversations, connections, jobs and the like, now
    usage: Usage
    live: list[Gauge]  # the most recently used, at most 100
    conversation: ConversationStatus | None = None
    savings: Savings = Savings()  # since the start


class Event(Struct, omit_defaults=True):
    kind: EventKind
    time: float
    conversation: str | None = None
    details: dict[str, Any] = {}


class Error(Struct, omit_defaults=True):
    code: str
    message: str
    details: dict[str, Any] = {}


class Reply(Struct, omit_defaults=True):
    """Holds one of `result`, `error` and `event`. `id` is null when the request's own could not be read."""

    id: int | str | None
    result: Any = None
    error: Error | None = None
    event: Event | None = None
