"""Grouping messages so that a call and its results stay or go together, and repairing broken pairs."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec import Struct

from recentd.actors.compaction.tokens import count_message
from recentd.protocol.messages import Message, Reading, read, read_packed
from recentd.protocol.messages.editing import paired, without_thinking
from recentd.protocol.messages.reading import Role, Shape
from recentd.storage.records import Entry

Pairing = tuple[Shape, str]  # what ties a result to its call

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode


class Item(Struct, frozen=True, gc=False):
    """A message, with the little that the window must know of it. The text stays packed."""

    entry: Entry
    role: Role
    calls: tuple[Pairing, ...] = ()
    results: tuple[Pairing, ...] = ()
    signed: bool = False
    partial: bool = False  # one of several items that make up the model's turn


class Group(Struct, frozen=True, gc=False):
    """What is never split: a round (an assistant message with all its results), or one other message."""

    items: tuple[Item, ...]
    shown: tuple[bytes, ...]  # as the model gets it
    tokens: int
    size: int
    first: int  # seqs
    last: int
    is_round: bool
    open: bool = False  # the newest round, with results still to come

    def may_take(self, item: Item) -> bool:
        """Whether `item`, coming next, could belong to this group or close it."""
        return self.open or same_turn(self.items[-1], item)


def same_turn(item: Item, following: Item) -> bool:
    return (item.partial or following.partial) and item.role == following.role == "assistant"


def item_of(entry: Entry, reading: Reading | None = None) -> Item:
    reading = reading or read_packed(entry.message)
    calls = tuple((call.shape, call.id) for call in reading.calls) if reading.calls else ()
    results = tuple((result.shape, result.call_id) for result in reading.results) if reading.results else ()
    return Item(entry, reading.role, calls, results, reading.signed, reading.item)


def standing_in(entry: Entry, message: Message) -> Item:
    """`message` in the place of `entry`."""
    reading = read(message)
    return item_of(Entry(entry.seq, entry.time, count_message(reading), pack(message)), reading)


def unsigned(item: Item) -> Item:
    return standing_in(item.entry, without_thinking(unpack(item.entry.message))) if item.signed else item


def items_of(groups: Iterable[Group]) -> list[Item]:
    return [item for group in groups for item in group.items]


def grouped(items: Sequence[Item]) -> list[Group]:
    """Only the last group can be open: any later message closes a round for good, so contexts stay stable."""
    groups = []
    start = 0
    while start < len(items):
        head = items[start]
        if head.calls or head.results or (start + 1 < len(items) and same_turn(head, items[start + 1])):
            group = _group_at(items, start)
        else:
            entry = head.entry
            is_round = head.role == "assistant"
            group = Group((head,), (entry.message,), entry.tokens, len(entry.message), entry.seq, entry.seq, is_round)
        groups.append(group)
        start += len(group.items)
    return groups


def _group_at(items: Sequence[Item], start: int) -> Group:
    unanswered: Counter[Pairing] = Counter()
    missing = 0
    shapes: set[Shape] = set()
    intact = True
    answered = closed = stray = False
    end = start
    while end < len(items) and not closed:
        item = items[end]
        if end > start and not _joins(item, items[end - 1], shapes if missing else (), answered):
            closed = True
            break
        for call in item.calls:
            unanswered[call] += 1
            shapes.add(call[0])
            missing += 1
        for result in item.results:
            if unanswered[result]:
                unanswered[result] -= 1
                missing -= 1
            else:
                intact, stray = False, True
        if item.role != "assistant":
            # Anthropic wants all results in one message, ahead of any words.
            intact &= item.role == "tool" and not (answered and "anthropic" in shapes)
            answered = True
            closed = item.role == "user"
        end += 1

    members = tuple(items[start:end])
    # A stray result is shown as the user's words, and no call may be left open before those.
    shown = members if intact and not (closed and missing) else _repaired(members, closed or stray)
    return Group(
        members,
        tuple(item.entry.message for item in shown),
        sum(item.entry.tokens for item in shown),
        sum(len(item.entry.message) for item in shown),
        members[0].entry.seq,
        members[-1].entry.seq,
        is_round=members[0].role == "assistant",
        open=bool(missing) and not closed,
    )


def _joins(item: Item, previous: Item, awaited: Collection[Shape], answered: bool) -> bool:
    if item.role == "assistant":
        if answered:
            return False  # the model has had another turn, so a result that is still missing will not come
        if awaited:
            return awaited == {"responses"} and not any(shape != "responses" for shape, _ in item.calls)
        return same_turn(previous, item)
    if item.role == "user" and not item.results:
        return "anthropic" in awaited
    return bool(awaited) and item.role != "system"


def _repaired(members: Sequence[Item], closed: bool) -> tuple[Item, ...]:
    leaders = [item for item in members if item.role == "assistant"]
    calls = [call for item in leaders for call in read_packed(item.entry.message).calls]
    followers = [unpack(item.entry.message) for item in members if item.role != "assistant"]
    return (*leaders, *(standing_in(members[-1].entry, message) for message in paired(calls, followers, closed=closed)))
