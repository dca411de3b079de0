"""Messages as the window holds them: items, and the groups of them that `grouping.py` makes."""

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from recentd.actors.compaction.tokens import count_message
from recentd.protocol.messages import Call, Message, Reading, read
from recentd.protocol.messages.editing import (
    OMITTED_REASONING,
    count_cache_marks,
    without_thinking,
)
from recentd.protocol.messages.reading import ROLES, Link, Pairing, Role
from recentd.storage.records import Entry

if TYPE_CHECKING:
    from recentd.actors.compaction.grouping import Progress

NONE_PENDING: frozenset[Pairing] = frozenset()
_ASKS_USER = re.compile(
    r"ask_?(the_?)?(user|human|follow|question|clarif)|(user|human)_?(input|feedback|assistance)"
    r"|^(human|question|clarify)$",
    re.IGNORECASE,
)
_MAX_NAME_CHARS = 128
_SEARCHED_BYTES = 4_096  # to look through the fields of a longer message is quicker than to search its bytes

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode


class Item(Struct, frozen=True, gc=False):
    """A message, with what the window needs to know about it. The text stays packed."""

    entry: Entry
    role: Role
    calls: tuple[Pairing, ...] = ()
    results: tuple[Pairing, ...] = ()
    signed: bool = False
    partial: bool = False  # one of several items that make up the model's turn
    images: int = 0
    marks: int = 0  # for the prompt cache
    lasts: bool = False  # changes the tools or settings from here on
    asks_user: bool = False  # calls a tool whose result is the user's answer
    reasoning: bool = False  # valid only before another item of its turn
    links: tuple[Link, ...] = ()
    whole: bool = False  # holds a result for a program, which is never clipped or masked. Set by `grouped`.


class Group(Struct, frozen=True, gc=False):
    """What is never split: a round (an assistant message with all its results), or one other message."""

    items: tuple[Item, ...]
    shown: tuple[bytes, ...]  # as the model gets it
    tokens: int
    size: int
    first: int  # the seqs of its first and last messages
    last: int
    is_round: bool
    thinking: bool | None = None  # True if signed thinking comes last in it, False if a user's message does
    awaited: dict[Pairing, int] | None = None  # the results still to come, which only the newest round can have
    unfinished: bool = False  # the model's turn must go on: a hosted call is running, or reasoning comes last
    mid_turn: bool = False  # its turn began with reasoning that has left the window
    pending_before: frozenset[Pairing] = NONE_PENDING  # calls in the window whose results may come at any time
    pending: frozenset[Pairing] = NONE_PENDING  # the same, after this group
    progress: "Progress | None" = None  # lets the newest group grow without being read again

    @property
    def open(self) -> bool:
        return self.awaited is not None or self.unfinished

    @property
    def reasoned(self) -> bool:
        """Whether an item that continued this group's turn would refer to reasoning."""
        return self.items[-1].partial and (
            self.mid_turn or any(item.reasoning or item.entry.message in OMITTED_REASONING for item in self.items)
        )

    def may_take(self, item: Item) -> bool:
        """Whether `item`, coming next, could belong to this group, close it or depend on it."""
        return self.open or bool(self.pending) or same_turn(self.items[-1], item)


def same_turn(item: Item, following: Item) -> bool:
    return (item.partial or following.partial) and item.role == following.role == "assistant"


def asks_user(call: Call) -> bool:
    return _is_asking_tool(call.name[:_MAX_NAME_CHARS])


@functools.lru_cache(maxsize=1_024)
def _is_asking_tool(name: str) -> bool:
    return bool(_ASKS_USER.search(name))


def item_of(entry: Entry) -> Item:
    message = unpack(entry.message)
    if len(message) == 2 and isinstance(message.get("content"), str) and message.get("role") in ("user", "assistant"):
        return Item(entry, ROLES[message["role"]])
    return item_from(entry, message, read(message))


def item_from(entry: Entry, message: Message, reading: Reading) -> Item:
    """For a message that is decoded and read already."""
    calls = tuple([call.pairing for call in reading.calls]) if reading.calls else ()
    results = tuple([result.pairing for result in reading.results]) if reading.results else ()
    images = sum(media.kind in ("image", "thumbnail") for media in reading.media) if reading.media else 0
    marks = count_cache_marks(message) if len(entry.message) > _SEARCHED_BYTES or b"cache" in entry.message else 0
    asks = any(map(asks_user, reading.calls)) if calls else False
    return Item(
        entry, reading.role, calls, results, reading.signed, reading.item, images, marks, reading.lasts, asks,
        reading.reasoning, tuple(reading.links),
    )  # fmt: skip


def standing_in(entry: Entry, message: Message) -> Item:
    """`message` in the place of `entry`."""
    reading = read(message)
    return item_from(Entry(entry.seq, entry.time, count_message(reading), pack(message)), message, reading)


def unsigned(item: Item) -> Item:
    return standing_in(item.entry, without_thinking(unpack(item.entry.message))) if item.signed else item


def items_of(groups: Iterable[Group]) -> list[Item]:
    return [item for group in groups for item in group.items]
