"""Grouping messages so that a call and its results stay or go together, and repairing broken pairs."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from recentd.actors.compaction.tokens import count_message
from recentd.protocol.messages import Message, Reading, read, read_packed
from recentd.protocol.messages.editing import NO_REASONING, paired, untied, without_thinking
from recentd.protocol.messages.reading import Role, Shape, part_type
from recentd.storage.records import Entry

Pairing = tuple[Shape, str]  # what ties a result to its call

pack = msgspec.msgpack.Encoder().encode
unpack = msgspec.msgpack.Decoder().decode
_unpack_fields = msgspec.msgpack.Decoder(dict[str, Raw]).decode
_unpack_parts = msgspec.msgpack.Decoder(list[Raw]).decode
_NO_REASONING = pack(NO_REASONING)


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
    thinking: bool | None = None  # which is later in it: signed thinking (True), or a user's own message (False)
    regular: Shape | None = None  # the shape of all its calls, if there is one and nothing but their results follows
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
    if lost_reasoning := any(item.entry.message == _NO_REASONING for item in members):  # perhaps before the rest came
        shown = tuple(_untied(shown))
    regular = len(shapes) == 1 and not (stray or lost_reasoning) and members[-1].role != "user"
    return Group(
        members,
        tuple(item.entry.message for item in shown),
        sum(item.entry.tokens for item in shown),
        sum(len(item.entry.message) for item in shown),
        members[0].entry.seq,
        members[-1].entry.seq,
        is_round=members[0].role == "assistant",
        thinking=_thinking(members),
        regular=next(iter(shapes)) if regular else None,
        awaited=dict(+unanswered) if missing and not closed else None,
    )


def _untied(items: Sequence[Item]) -> Iterator[Item]:
    """What follows omitted reasoning must not name it."""
    omitted = False
    for item in items:
        if item.partial:
            message = unpack(item.entry.message)
            omitted = message == NO_REASONING or (omitted and part_type(message) != "reasoning")
            item = standing_in(item.entry, untied(message)) if omitted else item
        yield item


def _thinking(items: Sequence[Item], before: bool | None = None) -> bool | None:
    for item in reversed(items):
        if item.signed or (item.role == "user" and not item.results):
            return item.signed
    return before


def regrouped(group: Group, items: Sequence[Item]) -> list[Group]:
    """What `grouped` makes of the group's items and then `items`. A round that merely grows is not read again."""
    grown = _grown(group, items)
    return [grown] if grown else grouped([*group.items, *items])


def _grown(group: Group, items: Sequence[Item]) -> Group | None:
    """The round with more of its Responses turn, or with results that it awaits. None for anything else."""
    previous, awaited = group.items[-1], dict(group.awaited or {})
    shown, tokens = tuple(item.entry.message for item in items), sum(item.entry.tokens for item in items)
    kept = len(group.shown)
    if group.regular == "responses" and all(item.role == "assistant" for item in (previous, *items)):
        calls = [call for item in items for call in item.calls]
        if any(shape != "responses" for shape, _ in calls):
            return None
        for call in calls:
            awaited[call] = awaited.get(call, 0) + 1
    elif not group.regular or any(item.role != "tool" for item in items):
        return None
    else:
        for result in (result for item in items for result in item.results):
            if not (left := awaited.pop(result, 0)):
                return None
            if left > 1:
                awaited[result] = left - 1
        if group.regular == "anthropic":
            if len(group.items) < 3 or group.items[-2].role != "tool":
                return None  # the results so far are not yet in one message of our making
            merged, saved = _merged(group.shown[-1], shown)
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


def _merged(earlier: bytes, later: Sequence[bytes]) -> tuple[bytes, int]:
    """Anthropic's results in one message, as `paired` gives them, and the tokens that this saves."""
    fields = _unpack_fields(earlier)
    blocks: list[Any] = _unpack_parts(fields.pop("content"))
    messages = [{field: unpack(value) for field, value in fields.items()}, *map(unpack, later)]
    blocks += [block for message in messages[1:] for block in message["content"]]
    saved = sum(count_message(read(message | {"content": []})) for message in messages[:-1])
    return pack(messages[-1] | {"content": blocks}), saved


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
