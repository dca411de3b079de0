"""What a client may send. `op` selects the type; unknown fields are refused."""

from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from recentd.protocol import limits
from recentd.protocol.errors import BadRequest, RecentdError, TooLarge

MAX_SEQ = 2**31 - 1

Name = Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_CHARS)]
Seq = Annotated[int, Meta(ge=0, le=MAX_SEQ)]
PageSize = Annotated[int, Meta(ge=1, le=limits.MAX_PAGE_ITEMS)]
Query = Annotated[str, Meta(max_length=limits.MAX_QUERY_CHARS)]
Key = Annotated[str, Meta(min_length=1, max_length=limits.MAX_KEY_CHARS)]
Wait = Annotated[float, Meta(ge=0, le=3600)]
InputTokens = Annotated[int, Meta(ge=0, le=10**9)]
Id = int | Annotated[str, Meta(max_length=200)]
Cursor = Annotated[str, Meta(max_length=200)]
# Bounded here, before they are decoded: a byte on the wire can become sixty in memory.
_BATCH = Meta(max_length=limits.MAX_BATCH_MESSAGES)
Messages = Annotated[list[Raw], _BATCH]  # each one msgpack map, stored as it came
Choices = Annotated[dict[str, bool | int | float | str | None], Meta(max_length=100)]


class Request(Struct, tag_field="op", tag=str.lower, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    id: Id = 0


class ConversationRequest(Request, kw_only=True):
    conversation: Name


class Configure(ConversationRequest, kw_only=True):
    policy: Choices = {}


class Append(ConversationRequest, kw_only=True):
    messages: Messages
    key: Key | None = None
    times: Annotated[list[str], _BATCH] | None = None
    pin: bool = False
    input_tokens: InputTokens | None = None
    last: Seq | None = None  # append only if this is still the last message (0: none), else `conflict`
    displaced: Annotated[list[Seq], _BATCH] | None = None  # store `messages` among the displaced, with these seqs
    restore: bool = False  # `messages` come from an export, so one whose words cannot be found is stored too


class Context(ConversationRequest, kw_only=True):
    wait: Wait | None = None
    cursor: Cursor | None = None
    query: Query | None = None
    at: Seq | None = None  # the context that was served when this was the last message


class Turn(Append, kw_only=True):
    wait: Wait | None = None
    cursor: Cursor | None = None
    query: Query | None = None


class Sync(Context, kw_only=True):
    messages: Messages
    skip: tuple[Seq, Seq] | None = None  # first and last seq left out of `messages`, vouched for by `cursor`
    input_tokens: InputTokens | None = None


class Compact(ConversationRequest, kw_only=True):
    instructions: Annotated[str, Meta(max_length=limits.MAX_INSTRUCTION_CHARS)] | None = None
    detailed: bool = False
    summary: str | None = None
    covered: Seq | None = None  # the last message that `summary` covers; 0 for a memo from before message 1
    redo: bool = False  # write the present memo anew, from `summary` or by the model, and move the window no further


class System(ConversationRequest, kw_only=True):
    messages: Messages


class Redact(ConversationRequest, kw_only=True):
    text: Annotated[str, Meta(max_length=limits.MAX_REDACTED_CHARS)] = ""
    # In place of `text`: the `redactions` of another store's status. They apply to what is sent from now on.
    hashes: Annotated[list[Key], Meta(max_length=limits.MAX_REDACTIONS)] = []


class History(ConversationRequest, kw_only=True):
    after: Seq = 0  # with `displaced`, the number of entries already read
    limit: PageSize = 1_000
    displaced: bool = False


class Memos(ConversationRequest, kw_only=True):
    """Every stored memo, oldest first."""

    after: Annotated[int, Meta(ge=-1, le=MAX_SEQ)] = -1  # the `covered` of the last one read
    limit: Annotated[int, Meta(ge=1, le=100)] = 100


class Search(Request, kw_only=True):
    conversation: Name | None = None
    owner: Name | None = None
    query: Query
    limit: Annotated[int, Meta(ge=1, le=1_000)] = 10

    def __post_init__(self) -> None:
        if (self.conversation is None) == (self.owner is None):
            raise ValueError("`search` takes either `conversation` or `owner`")


class Pin(ConversationRequest, kw_only=True):
    seq: Seq


class Unpin(ConversationRequest, kw_only=True):
    seq: Seq


class Rewind(ConversationRequest, kw_only=True):
    seq: Seq
    last: Seq | None = None  # rewind only if this is still the last message, else `conflict`


class Fork(ConversationRequest, kw_only=True):
    to: Name
    seq: Seq | None = None


class Jobs(ConversationRequest, kw_only=True):
    limit: PageSize = 20


class Close(ConversationRequest, kw_only=True):
    pass


class Delete(ConversationRequest, kw_only=True):
    seq: Seq | None = None  # delete only if this is still the last message, else `conflict`


class Status(Request, kw_only=True):
    conversation: Name | None = None


class List(Request, kw_only=True):
    conversation: Name | None = None  # only names that start with this
    owner: Name | None = None
    after: Name | None = None
    limit: PageSize = 1_000
    details: bool = False


class Watch(Request, kw_only=True):
    conversation: Name | None = None


AnyRequest = (
    Configure | Append | Context | Turn | Sync | Compact | History | Memos | Search | Pin | Unpin | Rewind | Fork
    | Jobs | Close | Delete | System | Redact | Status | List | Watch
)  # fmt: skip
INSPECTIONS = (History, Memos, Search, Jobs, Status, Fork)  # they do not resume a closed conversation's summaries
PAGED = (History, Memos, List)  # their replies can be large, and are read from the store


class Unreadable(Exception):
    """A frame that is no request. Without an `id`, nobody can be told which one it was."""

    def __init__(self, id: int | str | None, error: RecentdError) -> None:
        self.id = id
        self.error = error


class _Envelope(Struct):
    id: Id | None = None


_decode_request = msgspec.msgpack.Decoder(AnyRequest).decode
_decode_envelope = msgspec.msgpack.Decoder(_Envelope).decode
_MAX_REASON_CHARS = 300
_MALFORMED = (ValueError, TypeError, OverflowError, msgspec.DecodeError)


def decode(frame: bytes | bytearray) -> AnyRequest:
    """Raises Unreadable."""
    error: RecentdError
    try:
        request: AnyRequest = _decode_request(frame)
    except RecursionError:
        error = TooLarge(f"the request is past the nesting limit of {limits.MAX_NESTING} levels")
    except _MALFORMED as cause:
        reason = str(cause)[:_MAX_REASON_CHARS]
        error = TooLarge(f"past a length limit: {reason}") if "of length <=" in reason else BadRequest(reason)
    else:
        return request
    try:
        request_id = _decode_envelope(frame).id
    except (RecursionError, *_MALFORMED):
        request_id = None
    raise Unreadable(request_id, error)
