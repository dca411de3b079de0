"""One step: older groups leave the window, and the opening is written anew."""

import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from recentd.actors.compaction.clipping import clipped
from recentd.actors.compaction.digest import digest
from recentd.actors.compaction.excerpts import excerpt_tokens, fitted_excerpts
from recentd.actors.compaction.ledger import ledger_tokens, update_ledger
from recentd.actors.compaction.masking import masked
from recentd.actors.compaction.opening import Contents, with_opening
from recentd.actors.compaction.redaction import redacted
from recentd.actors.compaction.rounds import Group, Item, items_of, standing_in, unpack
from recentd.actors.compaction.standing import lasting_after, standing
from recentd.actors.compaction.user_messages import fitted_requests, with_user_messages
from recentd.actors.compaction.user_words import fitted_quotes, words_tokens
from recentd.actors.compaction.window import EXCERPT_DIVISOR, Window
from recentd.protocol.limits import MAX_CONTEXT_BYTES
from recentd.protocol.messages import read_packed
from recentd.protocol.messages.editing import conversation_shape, without_reasoning
from recentd.storage.records import Layout

DIGEST_DIVISOR = 8  # the digest of a gap gets an eighth of the room
_SHAPE_SAMPLE = 8  # how many messages around the cut are read to learn their shape
_MANY_CALLS = 16
_MAX_RESERVED_SHARE = 0.25  # of the room
_MIN_RESULT_TOKENS = 5  # its framing, its id and a word
_CLIP_ATTEMPTS = 24  # the correction doubles each time, so the last is larger than any budget


def stepped(window: Window, cut: int, *, mask: Sequence[Item] = (), opening_scale: float = 1.0) -> Window:
    """Removes the first `cut` groups, replaces the results in `mask` by stubs, and puts the newest memo in the opening.

    A `opening_scale` below 1 shrinks every part of the opening but the pins.
    """
    old, memo = window.layout, window.memo
    staying = window.groups[cut:]
    start = staying[0].first if staying else window.last + 1
    if start == len(window.system) + 1 and memo is None and not mask:
        return replace(window, step_due=False)  # nothing has left, so there is nothing to record

    leaving = items_of(window.groups[:cut])
    last_left_is_not_user = leaving[-1].role != "user" if leaving else old.bridge or start == len(window.system) + 1
    layout = with_what_left(old, window, window.groups[:cut], items_of(staying))
    leading, after, has_all_effects = standing(layout.lasting, int(window.space * opening_scale))
    needs_reply = read_packed(after[-1].message).role != "assistant" if after else last_left_is_not_user
    layout = replace(
        layout,
        start=start,
        bridge=needs_reply and not (staying and staying[0].is_round),
        mid_turn=not staying and window.groups[cut - 1].reasoned if cut else old.mid_turn,
        leading=leading,
        standing=after,
        squeezed=not has_all_effects,
        ledger=update_ledger(old.ledger, [item.entry for item in (*leaving, *mask)], ledger_tokens(window.room)),
        clips=tuple(entry for entry in old.clips if entry.seq >= start),
        unfit=False,
        redacted=True,
    )
    contents, room = _contents(window, layout, opening_scale)

    covered = max(memo.covered if memo else -1, old.covered)
    if memo is None and (task := contents.task) and task.whole and task.seq == len(window.system) + 1:
        covered = max(covered, task.seq)  # the opening holds it, so it leaves no gap
    gap_digest = ""
    if max(covered, len(window.system)) + 1 < start:
        uncovered = [item.entry for item in leaving if item.entry.seq > covered]
        gap_digest = digest(old.digest, uncovered, room // DIGEST_DIVISOR, quick=True)

    layout = with_opening(replace(layout, covered=covered, digest=gap_digest), contents)
    result = replace(window, layout=layout, step_due=False).with_groups(staying)
    result = _substituted(result, [masked(item) for item in mask if item.entry.seq >= start])
    same_opening = (layout.leading, layout.opening, layout.standing) == (old.leading, old.opening, old.standing)
    return result if same_opening and start == old.start and not mask else result.without_thinking()


def with_what_left(layout: Layout, window: Window, leaving: Sequence[Group], staying: Sequence[Item]) -> Layout:
    """`layout` with all that it keeps of `leaving` apart from summaries and identifiers."""
    said = [item for item in (*items_of(leaving[-_SHAPE_SAMPLE:]), *staying[:_SHAPE_SAMPLE]) if item.role != "system"]
    name = layout.shape or conversation_shape(item.entry.message for item in said).name
    layout = replace(layout, shape=name, lasting=lasting_after(layout.lasting, leaving, window.whole_budget))
    return with_user_messages(layout, window, leaving, staying)


def clipped_to_fit(window: Window) -> Window | None:
    """The window with its verbatim part clipped, or None if no clipping is enough."""
    if fitted := _clipped_with_reserve(window):
        return fitted
    if any(item.signed for item in items_of(window.groups)):
        window = window.without_thinking()
        if fitted := _clipped_with_reserve(window):
            return fitted
    smaller = _without_reasoning(window)
    return smaller and _clipped_with_reserve(smaller)


def _clipped_with_reserve(window: Window) -> Window | None:
    """Reserves room for the missing results of a round with many calls, or each new one would clip the rest again."""
    newest = window.groups[-1] if window.groups else None
    if not (newest and newest.awaited and (calls := sum(len(item.calls) for item in newest.items)) > _MANY_CALLS):
        return _clipped(window, 0)
    preferred = int(window.room * min(_MAX_RESERVED_SHARE, len(newest.awaited) / calls))
    minimum = len(newest.awaited) * _MIN_RESULT_TOKENS  # with less, the finished round cannot fit
    reserves = sorted({max(preferred, minimum), max(preferred // 4, minimum), minimum}, reverse=True)
    return next(filter(None, (_clipped(window, reserve) for reserve in reserves)), None)


def _clipped(window: Window, reserve: int) -> Window | None:
    items = items_of(window.groups)
    pins, last_signed = set(window.settings.pins), max((item.entry.seq for item in items if item.signed), default=0)
    clippable = [item for item in items if item.entry.seq > last_signed and not (item.whole or item.entry.seq in pins)]
    too_many_images = window.verbatim_images > window.image_room
    allowance = window.limit - reserve - window.used + sum(item.entry.tokens for item in clippable)
    max_bytes = MAX_CONTEXT_BYTES - window.size + sum(len(item.entry.message) for item in clippable)
    for attempt in range(_CLIP_ATTEMPTS):
        if (shorter := clipped(clippable, allowance, max_bytes, bare=too_many_images)) is None:
            break
        result = _substituted(window, [new for old, new in zip(clippable, shorter, strict=True) if new is not old])
        if result.used <= result.limit:
            return result if result.fits else None
        # Repairing calls and results changes their tokens, so the allowance can be too large.
        allowance -= (result.used - result.limit) << attempt
    return None


def emptied(window: Window) -> Window:
    """A window that cannot fit holds nothing, so memory stays bounded. It is rebuilt once there is room."""
    old = window.layout
    layout = Layout(
        start=window.last + 1,
        ledger=old.ledger,
        words=old.words,
        lasting=old.lasting,
        answered=old.answered,
        unfit=True,
        redacted=True,
    )
    return window if window.layout == layout else replace(window, layout=layout, step_due=False).with_groups(())


def _contents(window: Window, layout: Layout, scale: float) -> tuple[Contents, int]:
    """What the opening shows of `layout`, and the room that the parts of its record are shares of."""
    space = int(window.space * scale) - sum([entry.tokens for entry in layout.leading + layout.standing])
    pinned = set(window.settings.pins)
    task = layout.task if window.policy.keep_first_user else None
    if task and task.seq in pinned and task.seq <= layout.answered:
        task = None
    tasks = fitted_excerpts([task] if task else [], space // EXCERPT_DIVISOR)
    requests, demoted = fitted_requests(layout.requests, space // EXCERPT_DIVISOR)
    room = min(int(window.room * scale), space - excerpt_tokens((*tasks, *requests)))
    live = {request.seq for request in (*tasks, *requests) if request.whole}
    words = [quote for quote in (*layout.words, *demoted) if quote.seq not in pinned]
    ledger = layout.ledger
    contents = Contents(
        task=tasks[0] if tasks else None,
        memo=redacted(window.memo.text) if window.memo else "",
        memo_tokens=room // 2,
        ledger=ledger if scale == 1 else update_ledger(ledger, (), ledger_tokens(int(window.room * scale))),
        pins=[pin for pin in window.pins if pin.entry.seq < layout.start and pin.entry.seq not in live],
        words=fitted_quotes(words, words_tokens(room)),
        requests=requests,
    )
    return contents, room


def _without_reasoning(window: Window) -> Window | None:
    """A reasoning item cannot be clipped, and is worth less than the results that the model has yet to read."""
    at = window.newest_round
    turn = [] if at is None else [item.entry for item in window.groups[at].items if item.role == "assistant"]
    plain = without_reasoning([unpack(entry.message) for entry in turn])
    return None if plain is None else _substituted(window, list(map(standing_in, turn, plain)))


def _substituted(window: Window, substitutes: Sequence[Item]) -> Window:
    """Shows `substitutes` in place of the stored messages, and updates `layout.mark`, which identifies the layout."""
    by_seq = {item.entry.seq: item for item in substitutes}
    layout = window.layout
    clips = {entry.seq: entry for entry in layout.clips} | {seq: item.entry for seq, item in by_seq.items()}
    checksum = zlib.crc32(layout.opening)
    for entry in (*layout.leading, *layout.standing, *clips.values()):
        checksum = zlib.crc32(entry.message, checksum)
    mark = layout.start << 32 | checksum
    window = replace(
        window, layout=replace(layout, clips=tuple(clips.values()), mark=mark, budget=window.policy.budget)
    )
    if not by_seq:
        return window
    return window.with_items(by_seq.get(item.entry.seq, item) for item in items_of(window.groups))
