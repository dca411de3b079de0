"""A context with recalled messages in it. It serves one reply, and leaves the window as it was."""

from collections.abc import Sequence

from msgspec import Struct

from recentd.actors.compaction.recall import recall_block
from recentd.actors.compaction.rounds import items_of, pack, unpack
from recentd.actors.compaction.tokens import count_message
from recentd.actors.compaction.window import Window
from recentd.protocol.messages import read
from recentd.protocol.messages.editing import with_context
from recentd.protocol.replies import Source
from recentd.storage.records import Entry

_JOINING_TOKENS = 8


class RecalledContext(Struct, frozen=True):
    messages: list[bytes]
    used: int
    shared: int  # how many leading messages are the window's own
    sources: list[Source] = []  # the messages in the block


def recall_tokens(window: Window) -> int:
    return window.room // 2


def recall_before(window: Window) -> int:
    """The seq before which messages may be recalled. It can be inside the window, whose older rounds can be dropped."""
    return window.groups[_furthest_cut(window)].first if window.groups else window.last + 1


def with_recall(window: Window, found: Sequence[Entry]) -> RecalledContext | None:
    """Puts the best of `found` near the end. Older rounds are dropped only if the free room is too small."""
    if not window.layout.opening or not window.groups:
        return None
    shown = {*range(1, len(window.system) + 1), *window.settings.pins}
    if (task := window.layout.task) and task.whole and "task" in window.layout.parts:
        shown.add(task.seq)
    clipped = {entry.seq for entry in window.layout.clips}
    furthest = _furthest_cut(window)
    free = window.limit - window.used - _JOINING_TOKENS

    def hidden(cut: int) -> list[Entry]:
        start = window.groups[cut].first
        return [entry for entry in found if entry.seq not in shown and (entry.seq < start or entry.seq in clipped)]

    wanted = min(recall_tokens(window), sum(entry.tokens + _JOINING_TOKENS for entry in hidden(0)))
    cut = 0
    while cut < furthest and (free < wanted or not window.groups[cut].is_round) and (cut or free < wanted):
        free += window.groups[cut].tokens
        cut += 1
    block = recall_block(hidden(cut), min(recall_tokens(window), free))
    if not block:
        return None

    view = window.with_groups(window.groups[cut:]).without_thinking() if cut else window
    messages = view.messages()
    at = view.settled_length - 1  # never between a call and its result
    while read(target := unpack(messages[at])).role == "system":  # some APIs refuse a user message after one
        at -= 1
    if read(target).role == "assistant" and view.groups[-1].open:
        return None
    placed = with_context(target, block)
    used = view.used + sum(count_message(read(message)) for message in placed) - count_message(read(target))
    if used > window.limit:
        return None
    messages[at : at + 1] = [pack(message) for message in placed]
    return RecalledContext(messages, used, min(at, len(window.prompt) + 1) if cut else at)


def _furthest_cut(window: Window) -> int:
    """How many groups may be dropped. The newest round, the task, the newest request and every pin must stay."""
    needed = [item.entry.seq for item in items_of(window.groups) if item.role == "user"][-1:]
    task = [window.settings.first_user] if window.policy.keep_first_user else []
    needed += [seq for seq in (*task, *window.settings.pins) if seq >= window.start]
    first_needed = min(needed, default=window.last)
    rounds = (at for at, group in enumerate(window.groups) if group.is_round and group.first <= first_needed)
    return max(rounds, default=0)
