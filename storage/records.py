"""What is stored. Structs are stored as msgpack maps, so fields may be added."""

from typing import Any

from msgspec import Struct

from recentd.protocol.replies import Savings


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


class Redaction(Struct, frozen=True, array_like=True):
    """Enough to recognise a redacted text when it comes again, but not the text."""

    anchor: str  # its first characters
    length: int
    salt: bytes
    digest: bytes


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
    prompt: tuple[Entry, ...] | None = None  # shown in place of the leading system messages, whose number differs
    redactions: tuple[Redaction, ...] = ()
    via_gateway: bool = False  # its client may change any message after the model's last reply
    counted_from: int = 0  # messages before this seq have the token counts of format 1; if it is 0, all do


class Identifier(Struct, frozen=True, array_like=True, gc=False):
    """A line of the ledger."""

    text: str
    first: int  # the seq where it was first seen
    last: int
    weight: float  # the highest weight of any mention
    tokens: int


class Quote(Struct, frozen=True, array_like=True, gc=False):
    """An earlier message of the user, as the record quotes it."""

    seq: int
    name: str
    text: str  # without secrets
    tokens: int  # of its line in the record
    rule: bool  # it seems to hold a rule or a correction
    whole: bool


class Excerpt(Struct, frozen=True, omit_defaults=True):
    """A user's message, as much of it as the opening could show."""

    seq: int
    text: str
    media: tuple[dict[str, Any], ...] = ()
    media_tokens: int = 0
    whole: bool = True
    tokens: int = 0  # of its text
    quote: Quote | None = None  # what the record shows once it is no longer live


class Notice(Struct, frozen=True, array_like=True):
    """The text of a system message from the middle of a conversation, as a message of the same role."""

    entry: Entry
    rule: bool


class Lasting(Struct, frozen=True, omit_defaults=True):
    """What still holds of the messages that have left the window."""

    notices: tuple[Notice, ...] = ()
    before: tuple[Entry, ...] = ()  # changes of tools or settings, by where they go around the opening
    after: tuple[Entry, ...] = ()
    sources: tuple[int, ...] = ()  # the messages that made those changes


class Layout(Struct, frozen=True, omit_defaults=True):
    """The parts of a window that stay the same between two steps. The default is one that has never stepped."""

    start: int = 0  # the first verbatim message
    covered: int = -1  # of the memo in the opening
    opening: bytes = b""  # the opening user message, msgpack
    bridge: bool = False  # an acknowledgement keeps the opening apart from a user message after it
    parts: dict[str, int] = {}  # their tokens, by section
    task: Excerpt | None = None
    answered: int = 0  # the user's messages after this seq and before `start` are live
    requests: tuple[Excerpt, ...] = ()  # the live ones, without the task
    words: tuple[Quote, ...] = ()  # the others
    in_full: tuple[int, ...] = ()  # the messages of which the opening shows all
    images: int = 0  # in the opening
    lasting: Lasting = Lasting()
    leading: tuple[Entry, ...] = ()  # what is shown of `lasting`, before and after the opening
    standing: tuple[Entry, ...] = ()
    shape: str = ""  # the name of the shape in which the opening is written
    mid_turn: bool = False  # the last message that left was of a turn of the model that may go on
    squeezed: bool = False  # lack of room has cut the memo, or left out a change of tools or settings
    budget: int = 0  # the one that it was cut for
    digest: str = ""  # a summary, made without a model, of the messages between `covered` and `start`
    ledger: tuple[Identifier, ...] = ()
    clips: tuple[Entry, ...] = ()  # shown in place of the stored messages with the same seq
    unfit: bool = False  # the fixed part leaves no room, so the window holds nothing
    mark: int = 0  # identifies this layout in cursors
    redacted: bool = False  # false in format 1, which lacks the user's words and may hold credentials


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


class Tally(Struct, frozen=True, array_like=True, gc=False):
    """The running numbers of a conversation, written with every change."""

    history_tokens: int = 0  # of all its messages after the leading system ones
    layout_since: int = 0  # the first `last` at which the present layout held
    prompt_since: int = 0
    savings: Savings = Savings()
    # The newest context that `savings` counts.
    served_seq: int = -1
    served_prefix: tuple[int, int] = (0, 0)
    served_tokens: int = 0
    served_whole: int = 0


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
    tally: Tally = Tally()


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
