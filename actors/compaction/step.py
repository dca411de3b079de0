"""One step: older groups leave the window, and the opening is written anew."""

import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from recentd.actors.compaction.clipping import clipped
from recentd.actors.compaction.digest import digest
from recentd.actors.compaction.ledger import ledger_tokens, update_ledger
from recentd.actors.compaction.masking import masked
from recentd.actors.compaction.opening import excerpt_of, shrunk, with_opening
from recentd.actors.compaction.redaction import redacted
from recentd.actors.compaction.rounds import Item, items_of, standing_in, unpack
from recentd.actors.compaction.window import EXCERPT_DIVISOR, Window
from recentd.protocol.limits import MAX_CONTEXT_BYTES
from recentd.protocol.messages.editing import without_reasoning
from recentd.storage.records import Excerpt, Layout

DIGEST_DIVISOR = 8  # the digest of a gap gets an eighth of the room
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
    space = int(window.space * opening_scale)
    task, request = _task_and_request(window, leaving)
    shown_task = _excerpt_to_show(window, task if window.policy.keep_first_user else None, space)
    superseded = (shown_task and request == task) or any(item.role == "user" for item in items_of(staying))
    shown_request = _excerpt_to_show(window, None if superseded else request, space)
    room = min(
        int(window.room * opening_scale),
        space * (EXCERPT_DIVISOR - bool(shown_task) - bool(shown_request)) // EXCERPT_DIVISOR,
    )

    covered = max(memo.covered if memo else -1, old.covered)
    if memo is None and shown_task and shown_task.whole and shown_task.seq == len(window.system) + 1:
        covered = max(covered, shown_task.seq)  # the opening holds it, so it leaves no gap
    gap_digest = ""
    if max(covered, len(window.system)) + 1 < start:
        uncovered = [item.entry for item in leaving if item.entry.seq > covered]
        gap_digest = digest(old.digest, uncovered, room // DIGEST_DIVISOR, quick=True)

    ledger = update_ledger(old.ledger, [item.entry for item in (*leaving, *mask)], ledger_tokens(window.room))
    last_left_is_not_user = leaving[-1].role != "user" if leaving else old.bridge or start == len(window.system) + 1
    layout = Layout(
        start=start,
        covered=covered,
        bridge=last_left_is_not_user and not (staying and staying[0].is_round),
        task=task,
        request=request,
        digest=gap_digest,
        ledger=ledger,
        clips=tuple(entry for entry in old.clips if entry.seq >= start),
        redacted=True,
    )
    layout = with_opening(
        layout,
        task=shown_task,
        request=shown_request,
        pins=[pin for pin in window.pins if pin.entry.seq < start],
        ledger=ledger
        if opening_scale == 1
        else update_ledger(ledger, (), ledger_tokens(int(window.room * opening_scale))),
        memo=redacted(memo.text) if memo else "",
        memo_tokens=room // 2,
    )
    result = replace(window, layout=layout, step_due=False).with_groups(staying)
    result = _substituted(result, [masked(item) for item in mask if item.entry.seq >= start])
    return result if layout.opening == old.opening and start == old.start and not mask else result.without_thinking()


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
    clippable = [item for item in items if item.entry.seq > last_signed and item.entry.seq not in pins]
    allowance = window.limit - reserve - window.used + sum(item.entry.tokens for item in clippable)
    max_bytes = MAX_CONTEXT_BYTES - window.size + sum(len(item.entry.message) for item in clippable)
    for attempt in range(_CLIP_ATTEMPTS):
        if (shorter := clipped(clippable, allowance, max_bytes)) is None:
            break
        result = _substituted(window, [new for old, new in zip(clippable, shorter, strict=True) if new is not old])
        if result.used <= result.limit:
            return result if result.fits else None
        # Repairing calls and results changes their tokens, so the allowance can be too large.
        allowance -= (result.used - result.limit) << attempt
    return None


def emptied(window: Window) -> Window:
    """A window that cannot fit holds nothing, so memory stays bounded. It is rebuilt once there is room."""
    layout = Layout(start=window.last + 1, ledger=window.layout.ledger, unfit=True, redacted=True)
    return window if window.layout == layout else replace(window, layout=layout, step_due=False).with_groups(())


def _task_and_request(window: Window, leaving: Sequence[Item]) -> tuple[Excerpt | None, Excerpt | None]:
    """The first user message and the newest one, of those that are out of the window."""
    task, request, max_tokens = window.layout.task, window.layout.request, window.excerpt_tokens
    requests = [item.entry for item in leaving if item.role == "user"]
    if requests and requests[0].seq == window.settings.first_user:
        task = excerpt_of(requests[0], max_tokens)
    if requests:
        request = excerpt_of(requests[-1], max_tokens)
    return task, task if task and request and request.seq == task.seq else request


def _excerpt_to_show(window: Window, excerpt: Excerpt | None, space: int) -> Excerpt | None:
    """`excerpt` cut to its share of `space`; None if its message is pinned, and so shown already."""
    return shrunk(excerpt, space // EXCERPT_DIVISOR) if excerpt and excerpt.seq not in window.settings.pins else None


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
    for entry in clips.values():
        checksum = zlib.crc32(entry.message, checksum)
    window = replace(window, layout=replace(layout, clips=tuple(clips.values()), mark=layout.start << 32 | checksum))
    if not by_seq:
        return window
    return window.with_items(by_seq.get(item.entry.seq, item) for item in items_of(window.groups))
