"""Grouping messages so that a call and its results stay or go together, and repairing broken links."""

from collections.abc import Collection, Sequence, Set
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.hosted import HostedCalls
from recentd.actors.compaction.round_state import Round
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
from recentd.protocol.messages.editing import OMITTED_REASONING, unlinked
from recentd.protocol.messages.pairing import mended
from recentd.protocol.messages.reading import Pairing

_UNREAD_RESULT_TOKENS = 16  # the framing and id of a result that only a program reads
_links_of, _message_of, _tokens_of = attrgetter("links"), attrgetter("entry.message"), attrgetter("entry.tokens")


class Progress(Struct, frozen=True, gc=False):
    """Where the reading of a group stopped for lack of messages."""

    round: Round
    hosted: HostedCalls | None  # before the round's end is taken into account; None if the group has no links

    def __eq__(self, other: object) -> bool:
        """It only saves work, so groups are equal with it or without."""
        return other is None or isinstance(other, Progress)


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
            empty = Group(
                (), (), 0, 0, head.entry.seq, 0, head.role == "assistant",
                mid_turn=mid_turn and start == 0 and head.partial, pending_before=pending,
            )  # fmt: skip
            group = _grown(empty, Progress(Round(pending), None), items, start)
            pending = group.pending
        else:
            entry = head.entry
            group = Group(
                (head,), (entry.message,), entry.tokens, len(entry.message), entry.seq, entry.seq,
                head.role == "assistant", _thinking((head,)), None, False, False, pending, pending,
            )  # fmt: skip
        groups.append(group)
        start += len(group.items)
    return groups


def regrouped(group: Group, items: Sequence[Item]) -> list[Group]:
    """What `grouped` makes of the group's items and then `items`. A group that merely grows is not read again."""
    if group.progress is None:
        return grouped([*group.items, *items], mid_turn=group.mid_turn, pending=group.pending_before)
    grown = _grown(group, group.progress, items, 0)
    return [grown, *grouped(items[len(grown.items) - len(group.items) :], pending=grown.pending)]


def standalone(groups: tuple[Group, ...]) -> tuple[Group, ...]:
    """`groups` without those before them. The late result of a call that has left becomes text."""
    return tuple(grouped(items_of(groups))) if groups and groups[0].pending_before else groups


def _grown(group: Group, progress: Progress, items: Sequence[Item], start: int) -> Group:
    """`group` with the rest of its round from `start`, and those after it while a hosted call of theirs is running."""
    last, hosted, end = progress.round, progress.hosted and progress.hosted.copy(), start
    dropped: list[Item] = []  # of what the group showed
    shown: list[Item] = []
    while True:
        before, (last, (low, high, new)) = last, last.continued(items, end)
        added = last.items[len(before.items) :]
        dropped += before.shown[low:high]
        shown += new
        end += len(added)
        over = end < len(items) or last.items[-1].role != "assistant"
        if hosted is None and not any(map(_links_of, added)):
            reached = None
            break
        reached = hosted or HostedCalls()
        reached.add(added)
        interrupted = last.has_user_words or (end < len(items) and items[end].role == "user")
        hosted = reached.after_round(last.pending, over and last.items[0].role == "assistant", interrupted)
        if not hosted.running or end == len(items):
            break
        last = Round(last.pending)

    members = items[start:end]
    lost = hosted.lost if hosted else NONE_PENDING
    if lost:
        shown = _mended(shown, lost)
    # The reasoning may have been omitted before the rest of its turn arrived.
    if lost_reasoning := group.mid_turn or any(map(OMITTED_REASONING.__contains__, map(_message_of, shown))):
        shown = _unlinked(shown, group.mid_turn)
    if group.items and (lost or lost_reasoning or (hosted and hosted.reused_id)):  # earlier rounds may change too
        empty = replace(group, items=(), shown=(), tokens=0, size=0, thinking=None)
        return _grown(empty, Progress(Round(group.pending_before), None), [*group.items, *members, *items[end:]], 0)

    tokens = sum(map(_tokens_of, shown)) - (sum(map(_tokens_of, dropped)) if dropped else 0)
    if hosted and hosted.programmatic:
        unread = hosted.unread
        members = [replace(item, whole=not unread.isdisjoint(item.results)) for item in members]
        tokens -= _unread_tokens(shown, unread) - _unread_tokens(dropped, unread)
    messages = tuple(map(_message_of, shown))
    stop = len(group.shown) - (len(before.shown) - high)  # a round that changes in its middle is its group's last
    newest, awaited = last.items[-1], last.awaited
    unfinished = bool(hosted and hosted.running) or (newest.reasoning and not over)
    may_grow = end == len(items) and (awaited or unfinished or last.pending or newest.partial)
    return Group(
        group.items + tuple(members),
        group.shown[: stop - len(dropped)] + messages + group.shown[stop:],
        group.tokens + tokens,
        group.size + sum(map(len, messages)) - (sum(map(len, map(_message_of, dropped))) if dropped else 0),
        group.first,
        newest.entry.seq,
        group.is_round,
        _thinking(members, group.thinking),
        awaited,
        unfinished,
        group.mid_turn,
        group.pending_before,
        last.pending,
        Progress(last, reached) if may_grow and not (lost or lost_reasoning) else None,
    )


def _unread_tokens(shown: Sequence[Item], unread: Set[Pairing]) -> int:
    """The tokens of results that go to a program and not to the model."""
    return sum(
        max(0, item.entry.tokens - _UNREAD_RESULT_TOKENS * len(item.results))
        for item in shown
        if item.role == "tool" and item.results and unread >= set(item.results)
    )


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
