"""A context with recalled messages in it. It serves one reply, and leaves the window as it was."""

from collections.abc import Sequence

from msgspec import Struct

from recentd.actors.compaction.grouping import standalone
from recentd.actors.compaction.recall import recall_block
from recentd.actors.compaction.rounds import items_of, pack, unpack
from recentd.actors.compaction.tokens import count_message
from recentd.actors.compaction.window import Window
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.editing import user_message, with_context
from recentd.protocol.replies import Source
from recentd.storage.search.found import Found

_JOINING_TOKENS = 8


class RecalledContext(Struct, frozen=True):
    messages: list[bytes]
    used: int
    shared: int  # how many leading messages are the window's own
    sources: list[Source]  # the messages in the block
    start: int  # the first message after the rounds that were dropped for it; 0 if none were


def recall_tokens(window: Window) -> int:
    return window.room // 2


def recall_before(window: Window) -> int:
    """The seq before which messages may be recalled. It can be inside the window, whose older rounds can be dropped."""
    if not window.groups:
        return window.last + 1
    return window.groups[_furthest_cut(window)].first


def with_recall(window: Window, found: Sequence[Found], name: str) -> RecalledContext | None:
    """Puts the best of `found` near the end. Older rounds are dropped only if the free room is too small."""
    shown = {*range(1, len(window.system) + 1), *window.settings.pins, *window.layout.in_full}
    clipped = {entry.seq for entry in window.layout.clips}
    groups, kept, furthest = window.groups, _kept_groups(window), _furthest_cut(window)
    shown |= {item.entry.seq for item in items_of(groups[:kept])} - clipped
    free = window.limit - window.used - _JOINING_TOKENS

    def hidden(cut: int) -> list[Found]:
        verbatim = {item.entry for item in items_of(groups[:kept] + groups[cut:])}  # a fork has copies of these
        first = groups[cut].first if groups else window.last + 1

        def is_hidden(seq: int) -> bool:
            return seq not in shown and (seq < first or seq in clipped)

        return [
            each for each in found if (each.entry not in verbatim if each.conversation else is_hidden(each.entry.seq))
        ]

    wanted = min(recall_tokens(window), sum(each.entry.tokens + _JOINING_TOKENS for each in hidden(kept)))
    cut = kept
    while cut < furthest and (free < wanted or (cut > kept and not groups[cut].is_round)):
        free += groups[cut].tokens
        cut += 1
    block, quoted = recall_block(hidden(cut), min(recall_tokens(window), free))
    if not block:
        return None
    sources = [Source(each.conversation or name, each.entry.seq) for each in quoted]

    start = groups[cut].first if cut > kept else 0
    view = dropped_before(window, start)
    messages = view.messages()
    at = view.settled_length - 1  # never between a call and its result
    while at >= 0 and read(unpack(messages[at])).role == "system":  # some APIs refuse a user message after one
        at -= 1
    is_open = bool(groups) and view.groups[-1].open
    if at < 0:  # nobody has spoken yet
        at, replaced, placed = view.settled_length, [], [user_message([block])]
    elif read(target := unpack(messages[at])).role == "assistant" and is_open:
        return None
    else:
        replaced, placed = [target], with_context(target, block)
    used = view.used + _tokens(placed) - _tokens(replaced)
    if used > window.limit:
        return None
    messages[at : at + len(replaced)] = [pack(message) for message in placed]
    shared = min(at, len(window.prompt) + bool(window.layout.opening)) if cut > kept else at
    return RecalledContext(messages, used, shared, sources, start)


def dropped_before(window: Window, start: int) -> Window:
    """The window without the rounds that gave way to a recall block."""
    if not start:
        return window
    staying = standalone(tuple(group for group in window.groups if group.first >= start))
    return window.with_groups(window.groups[: _kept_groups(window)] + staying).without_thinking()


def _tokens(messages: Sequence[Message]) -> int:
    return sum(count_message(read(message)) for message in messages)


def _kept_groups(window: Window) -> int:
    """How many leading groups stay. Without an opening, those before the first round open the context."""
    if window.layout.opening:
        return 0
    return next((at for at, group in enumerate(window.groups) if group.is_round), 0)


def _furthest_cut(window: Window) -> int:
    """Up to which group may be dropped. The newest round, the task, the newest request and every pin must stay."""
    kept = _kept_groups(window)
    start = window.groups[kept].first if kept else window.start
    needed = [item.entry.seq for item in items_of(window.groups[kept:]) if item.role == "user"][-1:]
    task = [window.settings.first_user] if window.policy.keep_first_user else []
    needed += [seq for seq in (*task, *window.settings.pins) if seq >= start]
    first_needed = min(needed, default=window.last)
    rounds = (at for at, group in enumerate(window.groups) if group.is_round and group.first <= first_needed)
    return max(rounds, default=kept)
