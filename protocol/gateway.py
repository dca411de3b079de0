"""What the gateway asks of the daemon. None of this is on the socket."""

from collections.abc import Sequence

from msgspec import Raw, Struct

from recentd.protocol.replies import ContextResult
from recentd.protocol.requests import Context


class Caller(Struct, frozen=True, kw_only=True):
    """Who sent a request, and what its headers asked for."""

    credential: bytes | None  # None in single-user mode
    budget: int
    conversation: str | None = None
    session: str | None = None  # the client's own id, which only narrows the search
    owner: str | None = None


class History(Struct, frozen=True, kw_only=True):
    """The parts of a provider's request that cost tokens, each as the JSON that it came in."""

    model: str
    fixed: Sequence[Raw]  # what is sent beside the messages: system blocks, instructions, tools
    messages: Sequence[Raw]  # with any leading system messages
    output_limit: int = 0  # the most that the reply may take, if the request says


class Fitted(Struct, frozen=True, kw_only=True):
    messages: list[Raw] | None  # JSON, to replace `History.messages`; None if those may go as they are
    conversation: str | None  # None if the request was not stored
    sent: int  # tokens, of the whole request
    received: int


class Report(Struct, frozen=True):
    """A provider's own count of a request, and the count that the daemon had given it."""

    input_tokens: int
    predicted: int


class Fit(Context, kw_only=True):
    """Makes this conversation continue with `messages`, unless that would replace one of the model's replies."""

    messages: Sequence[Raw]  # JSON; the whole history after the leading system messages
    hashes: list[bytes]  # one for each prefix of `messages`
    match: tuple[int, int] | None  # a version of the conversation, and how many messages it shared then
    budget: int
    overhead: int
    owner: str | None
    report: Report | None
    optional: bool  # need not be stored if it fits


class FitResult(Struct, frozen=True):
    context: ContextResult[Raw]
    is_history: bool
    stored: bool


class Diverged(Struct, frozen=True):
    """The answer to a `Fit` that needs a branch."""

    shared: int | None  # how many messages the branch may copy; None if it must copy nothing, not even settings
