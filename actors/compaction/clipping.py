"""Making the newest round fit: its texts share one allowance, each shown as head and tail."""

import functools
from collections.abc import Sequence

from recentd.actors.compaction.quoting import MIN_CLIP_TOKENS, clip_marker
from recentd.actors.compaction.rounds import Item, standing_in, unpack
from recentd.actors.compaction.tokens import LONGEST_TOKEN, clip, count_up_to
from recentd.protocol.messages import Message
from recentd.protocol.messages.abridging import abridged
from recentd.protocol.messages.shortening import shortened

_TRIES = 6


def clipped(items: Sequence[Item], allowance: int, max_bytes: int, *, bare: bool = False) -> list[Item] | None:
    """`items` within `allowance`, the small ones untouched; None if there are too many. `bare` gives up media."""
    if sum(1 + len(item.calls) + len(item.results) for item in items) * 4 > allowance:
        return None
    messages = [_decoded(item, allowance) for item in items]
    for without_media in sorted({bare, True}):
        result = _clipped_evenly(items, messages, allowance, without_media)
        if result is not None and sum(len(item.entry.message) for item in result) <= max_bytes:
            return result
    return None


def fair_share(sizes: Sequence[int], total: int) -> int:
    """The largest cap for which the capped sizes sum to `total` at most."""
    for done, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - done)
        if size > share:
            return share
        total -= size
    return max(sizes, default=0) + total


def _decoded(item: Item, allowance: int) -> Message:
    """Without the middle of a long text, if that text is sure to be clipped anyway."""
    short = abridged(item.entry.message, allowance * LONGEST_TOKEN)
    message: Message = unpack(short.message if count_up_to(short.ends, allowance) > allowance else item.entry.message)
    return message


def _clipped_evenly(
    items: Sequence[Item], messages: Sequence[Message], allowance: int, bare: bool
) -> list[Item] | None:
    sizes: list[int] = []

    def measure(text: str) -> str:
        sizes.append(count_up_to(text, allowance))
        return ""

    emptied = (
        standing_in(item.entry, shortened(message, measure, bare=bare))
        for item, message in zip(items, messages, strict=True)
    )
    spare = allowance - sum(item.entry.tokens for item in emptied)
    for _ in range(_TRIES):
        share = fair_share(sizes, spare)
        if spare < 0 or share < min(MIN_CLIP_TOKENS, max(sizes, default=0)):
            break
        result = [_cut(item, message, share, bare) for item, message in zip(items, messages, strict=True)]
        excess = sum(item.entry.tokens for item in result) - allowance
        if excess <= 0:
            return result
        # Escaping makes text cost more inside JSON than it does alone.
        spent = sum(min(size, share) for size in sizes)
        spare = spent * spent // (spent + excess) - 1
    return None


def _cut(item: Item, message: Message, share: int, bare: bool) -> Item:
    short = shortened(message, functools.partial(clip, most=share, marker=clip_marker(item.entry.seq)), bare=bare)
    return item if short == message else standing_in(item.entry, short)
