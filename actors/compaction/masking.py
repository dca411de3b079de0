"""Masking: old tool results are replaced by stubs that name their `seq`, when that alone reaches the target."""

from recentd.actors.compaction.ledger import ledger_tokens
from recentd.actors.compaction.rounds import Item, items_of, standing_in, unpack
from recentd.actors.compaction.user_messages import user_answers
from recentd.actors.compaction.window import Window
from recentd.protocol.messages.shortening import shortened

_STUB_TOKENS = 40  # for each result, its id included
_SHORT_CHARS = 100  # a result this short is cheaper to keep


def maskable(window: Window, enough: float) -> list[Item]:
    """The oldest results whose stubs bring the fill down to its target; none if it would stay above `enough`."""
    room, goal = window.room, min(window.policy.target, enough)
    ledger_growth = ledger_tokens(room) - window.layout.parts.get("ledger", 0)
    excess = window.used - window.limit + (1 - goal) * room + ledger_growth
    chosen, pins, clips = [], set(window.settings.pins), {clip.seq for clip in window.layout.clips}
    excess_images = window.verbatim_images - goal * window.image_room
    groups = window.groups[: window.unread]
    kept = pins | {item.entry.seq for item, _ in user_answers(groups)}
    for item in items_of(groups):
        if item.role != "tool" or item.whole or item.entry.seq in kept:
            continue
        saved = item.entry.tokens - _STUB_TOKENS * len(item.results)
        if saved > _STUB_TOKENS and item.entry.seq in clips:  # it may be a stub already: a screenshot has to stay
            saved = item.entry.tokens - masked(item).entry.tokens
        if saved > _STUB_TOKENS:
            chosen.append(item)
            excess, excess_images = excess - saved, excess_images - item.images
            if excess <= 0 and excess_images <= 0:
                return chosen
    slack = enough - goal
    return chosen if excess <= slack * room and excess_images <= slack * window.image_room else []


def masked(item: Item) -> Item:
    stub = f"[left out; message seq {item.entry.seq} has this result]"
    message = shortened(unpack(item.entry.message), lambda text: stub if len(text) > _SHORT_CHARS else text, bare=True)
    return standing_in(item.entry, message)
