"""A conversation outside the daemon."""

from typing import Any

from msgspec import Struct

from recentd.protocol.messages import Message
from recentd.protocol.replies import HistoryEntry, MemoEntry


class Unreadable(Exception):
    """Why a file cannot be read: the file, the line or index, and the cause."""


class Transcript(Struct, omit_defaults=True):
    """One line of an export. Fields that other programs add are ignored."""

    id: str
    messages: list[Message]
    times: list[str] | None = None
    policy: dict[str, Any] = {}  # only the keys that the conversation set itself
    memos: list[MemoEntry] = []  # oldest first
    pins: list[int] = []
    displaced: list[HistoryEntry[Message]] = []  # what `sync` replaced, in the order of its replacing
    input_tokens: list[int | None] | None = None  # the provider's count for each assistant message's context
    current_system: list[Message] | None = None  # what the `system` op has put in the place of the stored prompt
    redactions: list[str] = []  # hashes, by which a redacted text is kept from coming back
    skipped: dict[str, int] = {}  # what the file held and this does not, in words, and how many
