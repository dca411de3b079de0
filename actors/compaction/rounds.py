"""Grouping messages so that a call and its results stay or go together, and repairing broken pairs."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.tokens import count_message
from recentd.protocol.messages import Message, Reading, read, read_packed
from recentd.protocol.messages.editing import (
    OMITTED_REASONING,
    count_cache_marks,
    merged_results,
    paired,
    unlinked,
    without_thinking,
)
from recentd.protocol.messages.reading import Role
from recentd.protocol.messages.shape import Shape
from recentd.storage.records import Entry

Pairing = tuple[Shape, str]  # what ties a result to its call

_ASKS_USER = re.compile(
    r"ask_?(the_?)?(user|human|follow|question|clarif)|(user|human)_?(input|feedback|assistance)"
    r"|^(human|question|clarify)$",
    re.IGNORECASE,
)
_MAX_NAME_CHARS = 128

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
    call_shape: Shape | None = None  # the shape of all its calls, if there is one and nothing but their results follows
    awaited: dict[Pairing, int] | None = None  # the results still to come, which only the newest round can have

    @property
    def open(self) -> bool:
        return self.awaited is not None

    def may_take(self, item: Item) -> bool:
        """Whether `item`, coming next, could belong to this group or close it."""
        return self.open or same_turn(self.items[-1], item)


def same_turn(item: Item, following: Item) -> bool:
    return (item.partial or following.partial) and item.role == following.role == "assistant"


def item_of(entry: Entry, reading: Reading | None = None) -> Item:
    reading = reading or read_packed(entry.message)
    calls = tuple((call.shape, call.id) for call in reading.calls) if reading.calls else ()
    results = tuple((result.shape, result.call_id) for result in reading.results) if reading.results else ()
    images = sum(media.kind in ("image", "thumbnail") for media in reading.media) if reading.media else 0
    marks = count_cache_marks(unpack(entry.message)) if b"cache" in entry.message else 0
    asks_user = any(_ASKS_USER.search(call.name, 0, _MAX_NAME_CHARS) for call in reading.calls) if calls else False
    return Item(
        entry, reading.role, calls, results, reading.signed, reading.item, images, marks, reading.lasts, asks_user
    )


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
            group = Group(
                (head,), (entry.message,), entry.tokens, len(entry.message), entry.seq, entry.seq,
                head.role == "assistant", _thinking((head,)),
            )  # fmt: skip
        groups.append(group)
        start += len(group.items)
    return groups


def _group_at(items: Sequence[Item], start: int) -> Group:
    unanswered: Counter[Pairing] = Counter()
    missing = 0
    shapes: set[Shape] = set()
    intact = True
    answered = closed = orphan = False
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
                intact, orphan = False, True
        if item.role != "assistant":
            # Results that belong in one message need repair if they came in several, or with text.
            intact &= item.role == "tool" and not (answered and _results_in_user_message(shapes))
            answered = True
            closed = item.role == "user"
        end += 1

    members = tuple(items[start:end])
    # A result without a call is shown as user text, and every call must be answered before user text.
    shown = members if intact and not (closed and missing) else _repaired(members, closed or orphan)
    # The reasoning may have been omitted before the rest of its turn arrived.
    if lost_reasoning := any(item.entry.message in OMITTED_REASONING for item in members):
        shown = _unlinked(shown)
    one_shape = len(shapes) == 1 and not (orphan or lost_reasoning) and members[-1].role != "user"
    return Group(
        members,
        tuple(item.entry.message for item in shown),
        sum(item.entry.tokens for item in shown),
        sum(len(item.entry.message) for item in shown),
        members[0].entry.seq,
        members[-1].entry.seq,
        is_round=members[0].role == "assistant",
        thinking=_thinking(members),
        call_shape=next(iter(shapes)) if one_shape else None,
        awaited=dict(+unanswered) if missing and not closed else None,
    )


def _unlinked(items: Sequence[Item]) -> tuple[Item, ...]:
    """What follows omitted reasoning must not refer to it."""
    result = list(items)
    turn = [at for at, item in enumerate(items) if item.partial]
    for index, message in unlinked([unpack(items[at].entry.message) for at in turn]).items():
        result[turn[index]] = standing_in(items[turn[index]].entry, message)
    return tuple(result)


def _thinking(items: Sequence[Item], before: bool | None = None) -> bool | None:
    for item in reversed(items):
        if item.signed or (item.role == "user" and not item.results):
            return item.signed
    return before


def regrouped(group: Group, items: Sequence[Item]) -> list[Group]:
    """What `grouped` makes of the group's items and then `items`. A round that merely grows is not read again."""
    extended = _extended(group, items)
    return [extended] if extended else grouped([*group.items, *items])


def _extended(group: Group, items: Sequence[Item]) -> Group | None:
    """The round with more of the model's turn, or with results that it awaits. None for anything else."""
    previous, awaited = group.items[-1], dict(group.awaited or {})
    shown, tokens = tuple(item.entry.message for item in items), sum(item.entry.tokens for item in items)
    kept = len(group.shown)
    if (shape := group.call_shape) is None:
        return None
    if shape.calls_span_messages and all(item.role == "assistant" for item in (previous, *items)):
        calls = [call for item in items for call in item.calls]
        if any(other is not shape for other, _ in calls):
            return None
        for call in calls:
            awaited[call] = awaited.get(call, 0) + 1
    elif any(item.role != "tool" for item in items):
        return None
    else:
        for result in (result for item in items for result in item.results):
            if not (left := awaited.pop(result, 0)):
                return None
            if left > 1:
                awaited[result] = left - 1
        if shape.results_in_user_message:
            if len(group.items) < 3 or group.items[-2].role != "tool":
                return None  # the results so far have not been merged into one message yet
            merged, emptied = merged_results(shape, group.shown[-1], shown)
            saved = sum(count_message(read(message)) for message in emptied)
            shown, tokens, kept = (merged,), tokens - saved, kept - 1
    return replace(
        group,
        items=(*group.items, *items),
        shown=group.shown[:kept] + shown,
        tokens=group.tokens + tokens,
        size=group.size + sum(map(len, shown)) - sum(map(len, group.shown[kept:])),
        last=items[-1].entry.seq,
        thinking=_thinking(items, group.thinking),
        awaited=awaited or None,
    )


def _results_in_user_message(shapes: Iterable[Shape]) -> bool:
    return any(shape.results_in_user_message for shape in shapes)


def _joins(item: Item, previous: Item, awaited: Collection[Shape], answered: bool) -> bool:
    """Whether `item` belongs to the group before it. `awaited` has the shapes of its calls, while any is open."""
    if item.role == "assistant":
        if answered:
            return False  # the model has had another turn, so a result that is still missing will not come
        if awaited:
            shape, *others = {*awaited, *(call[0] for call in item.calls)}
            return shape.calls_span_messages and not others
        return same_turn(previous, item)
    if item.role == "user" and not item.results:
        return _results_in_user_message(awaited)
    return bool(awaited) and item.role != "system"


def _repaired(members: Sequence[Item], closed: bool) -> tuple[Item, ...]:
    leaders = [item for item in members if item.role == "assistant"]
    calls = [call for item in leaders for call in read_packed(item.entry.message).calls]
    followers = [unpack(item.entry.message) for item in members if item.role != "assistant"]
    return (*leaders, *(standing_in(members[-1].entry, message) for message in paired(calls, followers, closed=closed)))
