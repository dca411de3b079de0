"""Masking: old tool results are replaced by stubs that name their `seq`, when that alone reaches the target."""

from recentd.actors.compaction.ledger import ledger_tokens
from recentd.actors.compaction.rounds import Item, items_of, standing_in, unpack
from recentd.actors.compaction.window import Window
from recentd.protocol.messages.shortening import shortened

_STUB_TOKENS = 40  # for each result, its id included
_SHORT_CHARS = 100  # a result this short is cheaper to keep


def maskable(window: Window, enough: float) -> list[Item]:
    """The oldest results whose stubs bring the fill down to its target; none if it would stay above `enough`."""
    room, goal = window.room, min(window.policy.target, enough)
    ledger_growth = ledger_tokens(room) - window.layout.parts.get("ledger", 0)
    excess = (window.fill - goal) * room + ledger_growth
    chosen, pins, clips = [], set(window.settings.pins), {clip.seq for clip in window.layout.clips}
    for item in items_of(window.groups[: window.unread]):
        if item.role != "tool" or item.entry.seq in pins:
            continue
        saved = item.entry.tokens - _STUB_TOKENS * len(item.results)
        if saved > _STUB_TOKENS and item.entry.seq in clips:  # it may be a stub already: a screenshot has to stay
            saved = item.entry.tokens - masked(item).entry.tokens
        if saved > _STUB_TOKENS:
            chosen.append(item)
            excess -= saved
            if excess <= 0:
                return chosen
    return chosen if excess <= (enough - goal) * room else []


def masked(item: Item) -> Item:
    stub = f"[left out; message seq {item.entry.seq} has this result]"
    message = shortened(unpack(item.entry.message), lambda text: stub if len(text) > _SHORT_CHARS else text, bare=True)
    return standing_in(item.entry, message)
