"""Reading a round a few messages at a time, and repairing it where calls and results do not pair."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from recentd.actors.compaction.rounds import NONE_PENDING, Item, pack, same_turn, standing_in, unpack
from recentd.actors.compaction.tokens import count_message
from recentd.protocol.messages import read, read_packed
from recentd.protocol.messages.editing import split_results
from recentd.protocol.messages.pairing import merged_results, paired, take
from recentd.protocol.messages.reading import Link, Pairing
from recentd.protocol.messages.shape import Shape
from recentd.protocol.messages.shapes.openai_responses import NO_REASONING

_unpack_fields = msgspec.msgpack.Decoder(dict[str, Raw]).decode
_unpack_parts = msgspec.msgpack.Decoder(list[Raw]).decode

Splice = tuple[int, int, tuple[Item, ...]]  # the start and end of some shown messages, and what takes their place


class Round(Struct, gc=False):
    """A turn of the model with its results, or one other message. Only `continued` changes one, and on a copy."""

    pending: frozenset[Pairing]
    items: tuple[Item, ...] = ()
    shown: tuple[Item, ...] = ()
    unanswered: dict[Pairing, int] = {}
    later: set[Pairing] = set()  # its calls whose results may come at any time
    late: tuple[Pairing, ...] = ()  # such results in it, of any round's calls
    shapes: frozenset[Shape] = frozenset()
    merges: bool = False  # the results of some of its calls belong in one user message
    intact: bool = True
    answered: bool = False
    closed: bool = False
    orphan: bool = False
    approving: bool = False
    spoken: bool = False
    ends_in_reasoning: bool = False  # the model's turn does

    @property
    def awaited(self) -> dict[Pairing, int] | None:
        return self.unanswered if self.unanswered and not self.closed else None

    @property
    def has_user_words(self) -> bool:
        """A result without a call is shown as user text."""
        return self.spoken or self.orphan

    def continued(self, items: Sequence[Item], start: int) -> tuple["Round", Splice]:
        """The round with the items from `start` that belong to it, and the change in what it shows."""
        new = replace(self, unanswered=self.unanswered.copy(), later=self.later.copy())
        end, previous = start, self.items[-1] if self.items else None
        while end < len(items) and not new.closed:
            if previous is None or new._takes(items[end], previous):
                new._add(previous := items[end])
                end += 1
            else:
                new.closed = True
        added = tuple(items[start:end])
        new.items += added
        low, high, shown = splice = new._shown_since(self, added)
        new.shown = self.shown[:low] + shown + self.shown[high:]
        return new, splice

    def _takes(self, item: Item, previous: Item) -> bool:
        if item.role == "tool":
            return bool(self.unanswered) or self.later.issuperset(item.results)
        if item.role == "assistant":
            if self.answered:
                return False  # the model has had another turn, so a result that is still missing will not come
            if not self.unanswered:
                return same_turn(previous, item)
            shape, *others = {*self.shapes, *(call[0] for call in item.calls)}
            return shape.calls_span_messages and not others
        if item.role == "user" and self.unanswered:
            return bool(item.results) or self.approving or self.merges
        return False

    def _add(self, item: Item) -> None:
        unanswered, lingering = self.unanswered, NONE_PENDING
        if item.links:
            lingering = frozenset(link.pairing for link in item.links if link.kind == "pending")
            self.approving |= any(link.kind == "approval" for link in item.links)
        for call in item.calls:
            if call[0] not in self.shapes:
                self.shapes |= {call[0]}
                self.merges |= call[0].results_in_user_message
            if call in lingering:
                self.later.add(call)
            else:
                unanswered[call] = unanswered.get(call, 0) + 1
        for result in item.results:
            if take(unanswered, result):
                continue
            if result in self.pending:
                self.late += (result,)
                self.pending -= {result}
                self.later.discard(result)
            else:
                self.intact, self.orphan = False, True
                lingering = lingering - {result}
        if lingering:
            self.pending |= lingering
        if item.role == "assistant":
            self.ends_in_reasoning = item.reasoning
        else:
            # Results that belong in one message need repair if they came in several, or with text.
            self.intact &= item.role == "tool" and not (self.answered and self.merges)
            self.answered = True
            self.spoken |= item.role == "user"
            self.closed = item.role == "user" and not (self.approving and unanswered)

    def _shown_since(self, before: "Round", added: tuple[Item, ...]) -> Splice:
        items, count = self.items, len(before.shown)
        if items[0].role != "assistant" and not items[0].results:
            return count, count, added
        dangling = self.ends_in_reasoning and (self.answered or self.closed)
        complete = self.closed or self.orphan or self.spoken  # every call must be answered before user text
        stand_ins = complete and self.unanswered
        whole = self.intact and not stand_ins
        if whole and not dangling:
            return count, count, added
        only_split = not (before.intact or dangling or self.has_user_words or self.late or stand_ins)
        if only_split and len(self.shapes) == 1:
            [shape], merged = self.shapes, before.shown[-1]
            return count - 1, count, (_merged(shape, merged, added) if added else merged,)
        if before.orphan and len(added) == 1 and not dangling and (splice := before._without_stand_in(added[0])):
            return splice
        shown = items if whole else _repaired(items, complete, self.late)
        return 0, count, tuple(_without_last_reasoning(shown) if dangling else shown)

    def _without_stand_in(self, item: Item) -> Splice | None:
        """Adds an awaited result to a round that shows results, stand-ins and then user text. None for all else."""
        missing, count = self.unanswered, len(self.shown)
        if not (item.role == "tool" and len(item.results) == 1 and item.results[0] in missing):
            return None
        if len(self.shapes) > 1 or self.later or self.late or max(missing.values()) > 1:
            return None
        [shape], at, message = self.shapes, list(missing).index(item.results[0]), unpack(item.entry.message)
        if not shape.results_in_user_message:
            first = count - 1 - len(missing)
            return first, first + at + 1, (standing_in(item.entry, message), *self.shown[first : first + at])
        last, field = self.shown[-1], shape.parts_field
        fields, (new, rest) = _unpack_fields(last.entry.message), split_results(message)
        parts = _unpack_parts(fields[field])  # not decoded, since they are many
        if rest or self.shown[-2].role != "assistant" or pack(message | {field: parts}) != last.entry.message:
            return None
        first = len(last.results) - len(missing)
        stand_in = message | {field: [unpack(parts.pop(first + at))]}
        tokens = last.entry.tokens + count_message(read(message)) - count_message(read(stand_in))
        packed = pack(message | {field: [*parts[:first], *new, *parts[first:]]})
        return count - 1, count, (replace(last, entry=replace(last.entry, message=packed, tokens=tokens)),)


def _merged(shape: Shape, earlier: Item, later: Sequence[Item]) -> Item:
    """One message of results, counted from its pieces."""
    message, emptied = merged_results(shape, earlier.entry.message, [item.entry.message for item in later])
    tokens = sum(item.entry.tokens for item in (earlier, *later)) - sum(count_message(read(each)) for each in emptied)
    results = earlier.results + tuple(result for item in later for result in item.results)
    return replace(earlier, entry=replace(earlier.entry, message=message, tokens=tokens), results=results)


def _without_last_reasoning(shown: Sequence[Item]) -> Sequence[Item]:
    """Reasoning that ends a finished turn leads to nothing, which the provider refuses."""
    end = start = sum(item.role == "assistant" for item in shown)
    while start and shown[start - 1].reasoning:
        start -= 1
    omitted = [standing_in(item.entry, NO_REASONING) for item in shown[start:end]]
    return [*shown[:start], *omitted, *shown[end:]] if omitted else shown


def _repaired(members: Sequence[Item], closed: bool, late: Sequence[Pairing]) -> list[Item]:
    leaders = [item for item in members if item.role == "assistant"]
    calls = [
        call
        for item in leaders
        for call in read_packed(item.entry.message).calls
        if not (item.links and Link("pending", call.pairing) in item.links)
    ]
    followers = [unpack(item.entry.message) for item in members if item.role != "assistant"]
    answers = paired(calls, followers, closed=closed, late=late)
    return [*leaders, *(standing_in(members[-1].entry, message) for message in answers)]
