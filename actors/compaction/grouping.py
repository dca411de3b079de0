"""Grouping messages so that a call and its results stay or go together, and repairing broken pairs."""

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.hosted import HostedCalls
from recentd.actors.compaction.rounds import (
    NONE_PENDING,
    Group,
    Item,
    items_of,
    same_turn,
    standing_in,
    unpack,
    unsigned,
)
from recentd.actors.compaction.tokens import count_message
from recentd.protocol.messages import read, read_packed
from recentd.protocol.messages.editing import (
    OMITTED_REASONING,
    unlinked,
)
from recentd.protocol.messages.pairing import mended, merged_results, paired, take
from recentd.protocol.messages.reading import Link, Pairing
from recentd.protocol.messages.shape import Shape
from recentd.protocol.messages.shapes.openai_responses import NO_REASONING

_UNREAD_RESULT_TOKENS = 16  # the framing and id of a result that only a program reads


def grouped(
    items: Sequence[Item], *, mid_turn: bool = False, pending: frozenset[Pairing] = NONE_PENDING
) -> list[Group]:
    """Only the last group can be open: any later message closes a round for good, so contexts stay stable."""
    groups = []
    start = 0
    while start < len(items):
        head = items[start]
        if (
            head.calls or head.results or head.partial or head.links
            or (start + 1 < len(items) and same_turn(head, items[start + 1]))
        ):  # fmt: skip
            group = _group_at(items, start, pending, mid_turn and start == 0 and head.partial)
            pending = group.pending
        else:
            entry = head.entry
            group = Group(
                (head,), (entry.message,), entry.tokens, len(entry.message), entry.seq, entry.seq,
                head.role == "assistant", _thinking((head,)), None, None, False, False, pending, pending,
            )  # fmt: skip
        groups.append(group)
        start += len(group.items)
    return groups


def standalone(groups: tuple[Group, ...]) -> tuple[Group, ...]:
    """`groups` without those before them. The late result of a call that has left becomes text."""
    return tuple(grouped(items_of(groups))) if groups and groups[0].pending_before else groups


class _Round(Struct, gc=False):
    """A turn of the model with its results, or one other message."""

    items: Sequence[Item]
    shown: Sequence[Item]
    awaited: dict[Pairing, int] | None
    call_shape: Shape | None
    pending: frozenset[Pairing]
    has_user_words: bool


def _group_at(items: Sequence[Item], start: int, pending: frozenset[Pairing], mid_turn: bool) -> Group:
    """One round, and those after it for as long as a hosted call of theirs is running."""
    members: list[Item] = []
    shown: list[Item] = []
    hosted, after = HostedCalls(), pending
    while True:
        last = _round_at(items, start + len(members), after)
        members += last.items
        shown += last.shown
        after, end = last.pending, start + len(members)
        over = end < len(items) or last.items[-1].role != "assistant"
        links = [link for item in last.items for link in item.links]
        if not (links or hosted.running):
            break
        hosted.add(links, after, ends_turn=over and last.items[0].role == "assistant")
        if last.has_user_words or (end < len(items) and items[end].role == "user"):
            hosted.interrupt()
        if not hosted.running or end == len(items):
            break

    if hosted.lost:
        shown = _mended(shown, hosted.lost)
    # The reasoning may have been omitted before the rest of its turn arrived.
    if lost_reasoning := mid_turn or any(item.entry.message in OMITTED_REASONING for item in shown):
        shown = _unlinked(shown, mid_turn)
    tokens = sum([item.entry.tokens for item in shown])
    if hosted.programmatic:
        unread = {call for call, program in hosted.programmatic.items() if program not in hosted.lost}
        members = [replace(item, whole=not unread.isdisjoint(item.results)) for item in members]
        for item in shown:
            if item.role == "tool" and unread.issuperset(item.results):
                tokens -= max(0, item.entry.tokens - _UNREAD_RESULT_TOKENS * len(item.results))
    return Group(
        tuple(members),
        tuple([item.entry.message for item in shown]),
        tokens,
        sum([len(item.entry.message) for item in shown]),
        members[0].entry.seq,
        members[-1].entry.seq,
        is_round=members[0].role == "assistant",
        thinking=_thinking(members),
        call_shape=None if lost_reasoning or any(item.links for item in members) else last.call_shape,
        awaited=last.awaited,
        unfinished=bool(hosted.running) or (members[-1].reasoning and not over),
        mid_turn=mid_turn,
        pending_before=pending,
        pending=after,
    )


def _round_at(items: Sequence[Item], start: int, pending: frozenset[Pairing]) -> _Round:
    unanswered: dict[Pairing, int] = {}
    later: set[Pairing] = set()  # this round's calls whose results may come at any time
    late: list[Pairing] = []  # such results in this round
    shapes: set[Shape] = set()
    intact = True
    answered = closed = orphan = approving = spoken = False
    end = start
    while end < len(items) and not closed:
        item = items[end]
        if end > start and not (
            _joins(item, items[end - 1], shapes if unanswered else (), answered)
            or (item.role == "tool" and later.issuperset(item.results))
            or (item.role == "user" and approving and unanswered)
        ):
            closed = True
            break
        lingering = NONE_PENDING
        if item.links:
            lingering = frozenset(link.pairing for link in item.links if link.kind == "pending")
            approving |= any(link.kind == "approval" for link in item.links)
        for call in item.calls:
            shapes.add(call[0])
            if call in lingering:
                later.add(call)
            else:
                unanswered[call] = unanswered.get(call, 0) + 1
        for result in item.results:
            if take(unanswered, result):
                continue
            if result in pending:
                late.append(result)
                pending -= {result}
                later.discard(result)
            else:
                intact, orphan = False, True
                lingering = lingering - {result}
        if lingering:
            pending |= lingering
        if item.role != "assistant":
            # Results that belong in one message need repair if they came in several, or with text.
            intact &= item.role == "tool" and not (answered and _results_in_user_message(shapes))
            answered = True
            spoken |= item.role == "user"
            closed = item.role == "user" and not (approving and unanswered)
        end += 1

    members = items[start:end]
    if members[0].role != "assistant" and not members[0].results:
        return _Round(members, members, None, None, pending, spoken)
    # A result without a call is shown as user text, and every call must be answered before user text.
    complete = closed or orphan or spoken
    shown = members if intact and not (complete and unanswered) else _repaired(members, complete, late)
    if (answered or closed) and any(item.reasoning for item in members):
        shown = _without_last_reasoning(shown)
    one_shape = len(shapes) == 1 and not (orphan or spoken or late)
    awaited = unanswered if unanswered and not closed else None
    return _Round(members, shown, awaited, next(iter(shapes)) if one_shape else None, pending, orphan or spoken)


def _without_last_reasoning(shown: Sequence[Item]) -> Sequence[Item]:
    """Reasoning that ends a finished turn leads to nothing, which the provider refuses."""
    end = start = sum(item.role == "assistant" for item in shown)
    while start and shown[start - 1].reasoning:
        start -= 1
    omitted = [standing_in(item.entry, NO_REASONING) for item in shown[start:end]]
    return [*shown[:start], *omitted, *shown[end:]] if omitted else shown


def _mended(shown: Sequence[Item], lost: Collection[Pairing]) -> list[Item]:
    """Thinking after the first change is left out too, since its signature covers what came before it."""
    replacements = mended([unpack(item.entry.message) for item in shown], lost)
    first = min(replacements, default=len(shown))
    result: list[Item] = []
    for at, item in enumerate(shown):
        new = [standing_in(item.entry, message) for message in replacements[at]] if at in replacements else [item]
        result += map(unsigned, new) if at >= first else new
    return result


def _unlinked(items: Sequence[Item], omitted: bool) -> list[Item]:
    """What follows omitted reasoning must not refer to it."""
    result = list(items)
    turn = [at for at, item in enumerate(items) if item.partial]
    for index, message in unlinked([unpack(items[at].entry.message) for at in turn], omitted).items():
        result[turn[index]] = standing_in(items[turn[index]].entry, message)
    return result


def _thinking(items: Sequence[Item], before: bool | None = None) -> bool | None:
    for item in reversed(items):
        if item.signed or (item.role == "user" and not item.results):
            return item.signed
    return before


def regrouped(group: Group, items: Sequence[Item]) -> list[Group]:
    """What `grouped` makes of the group's items and then `items`. A round that merely grows is not read again."""
    extended = _extended(group, items)
    if extended:
        return [extended]
    return grouped([*group.items, *items], mid_turn=group.mid_turn, pending=group.pending_before)


def _extended(group: Group, items: Sequence[Item]) -> Group | None:
    """The round with more of the model's turn, or with results that it awaits. None for anything else."""
    previous, awaited = group.items[-1], dict(group.awaited or {})
    shown, tokens = tuple(item.entry.message for item in items), sum(item.entry.tokens for item in items)
    kept = len(group.shown)
    if (shape := group.call_shape) is None or any(item.links for item in items):
        return None
    if shape.calls_span_messages and all(item.role == "assistant" for item in (previous, *items)):
        if any(item.entry.message in OMITTED_REASONING for item in items):
            return None
        calls = [call for item in items for call in item.calls]
        if any(other is not shape for other, _, _ in calls):
            return None
        for call in calls:
            awaited[call] = awaited.get(call, 0) + 1
    elif previous.reasoning or any(item.role != "tool" for item in items):
        return None
    else:
        if not all(take(awaited, result) for item in items for result in item.results):
            return None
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
        unfinished=items[-1].reasoning,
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
