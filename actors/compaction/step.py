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
from recentd.actors.compaction.window import KEPT_SHARE, Window
from recentd.protocol.limits import MAX_CONTEXT_BYTES
from recentd.protocol.messages.editing import without_reasoning
from recentd.storage.records import Excerpt, Layout

DIGEST_SHARE = 8
_WIDE_ROUND = 16  # calls
_MOST_SPARE = 0.25  # of the room
_LEAST_RESULT_TOKENS = 5  # its framing, its id and a word
_CLIP_ATTEMPTS = 24  # the correction doubles each time, so the last is larger than any budget


def stepped(window: Window, cut: int, *, mask: Sequence[Item] = (), squeeze: float = 1.0) -> Window:
    """The first `cut` groups leave and the newest memo is taken. `squeeze` scales down all that may shrink."""
    old, memo = window.layout, window.memo
    staying = window.groups[cut:]
    start = staying[0].first if staying else window.last + 1
    if start == len(window.system) + 1 and memo is None and not mask:
        return replace(window, step_due=False)  # nothing has left, so there is nothing to record

    leaving = items_of(window.groups[:cut])
    space = int(window.space * squeeze)
    task, request = _user_words(window, leaving)
    shown_task = _shown(window, task if window.policy.keep_first_user else None, space)
    superseded = (shown_task and request == task) or any(item.role == "user" for item in items_of(staying))
    shown_request = _shown(window, None if superseded else request, space)
    room = min(int(window.room * squeeze), space * (KEPT_SHARE - bool(shown_task) - bool(shown_request)) // KEPT_SHARE)

    covered = max(memo.covered if memo else -1, old.covered)
    if memo is None and shown_task and shown_task.whole and shown_task.seq == len(window.system) + 1:
        covered = max(covered, shown_task.seq)  # the opening holds it, so it leaves no gap
    gap = ""
    if max(covered, len(window.system)) + 1 < start:
        uncovered = [item.entry for item in leaving if item.entry.seq > covered]
        gap = digest(old.digest, uncovered, room // DIGEST_SHARE, stand_in=True)

    ledger = update_ledger(old.ledger, [item.entry for item in (*leaving, *mask)], ledger_tokens(window.room))
    after_no_user = leaving[-1].role != "user" if leaving else old.bridge or start == len(window.system) + 1
    layout = Layout(
        start=start,
        covered=covered,
        bridge=after_no_user and not (staying and staying[0].is_round),
        task=task,
        request=request,
        digest=gap,
        ledger=ledger,
        clips=tuple(entry for entry in old.clips if entry.seq >= start),
        redacted=True,
    )
    layout = with_opening(
        layout,
        task=shown_task,
        request=shown_request,
        pins=[pin for pin in window.pins if pin.entry.seq < start],
        ledger=ledger if squeeze == 1 else update_ledger(ledger, (), ledger_tokens(int(window.room * squeeze))),
        memo=redacted(memo.text) if memo else "",
        memo_tokens=room // 2,
    )
    moved = replace(window, layout=layout, step_due=False).holding(staying)
    moved = _substituted(moved, [masked(item) for item in mask if item.entry.seq >= start])
    return moved if layout.opening == old.opening and start == old.start and not mask else moved.without_thinking()


def clipped_to_fit(window: Window) -> Window | None:
    """The window with its verbatim part clipped, or None if no clipping is enough."""
    if fitted := _clipped_with_spare(window):
        return fitted
    if any(item.signed for item in items_of(window.groups)):
        window = window.without_thinking()
        if fitted := _clipped_with_spare(window):
            return fitted
    lighter = _without_reasoning(window)
    return lighter and _clipped_with_spare(lighter)


def _clipped_with_spare(window: Window) -> Window | None:
    """A wide round keeps room for the results that it awaits, or each would have all the others clipped again."""
    newest = window.groups[-1] if window.groups else None
    if not (newest and newest.awaited and (calls := sum(len(item.calls) for item in newest.items)) > _WIDE_ROUND):
        return _clipped(window, 0)
    ample = int(window.room * min(_MOST_SPARE, len(newest.awaited) / calls))
    least = len(newest.awaited) * _LEAST_RESULT_TOKENS  # without which the round cannot fit in the end
    spares = sorted({max(ample, least), max(ample // 4, least), least}, reverse=True)
    return next(filter(None, (_clipped(window, spare) for spare in spares)), None)


def _clipped(window: Window, spare: int) -> Window | None:
    items = items_of(window.groups)
    pins, last_signed = set(window.settings.pins), max((item.entry.seq for item in items if item.signed), default=0)
    soft = [item for item in items if item.entry.seq > last_signed and item.entry.seq not in pins]
    allowance = window.limit - spare - window.used + sum(item.entry.tokens for item in soft)
    max_bytes = MAX_CONTEXT_BYTES - window.size + sum(len(item.entry.message) for item in soft)
    for attempt in range(_CLIP_ATTEMPTS):
        if (shorter := clipped(soft, allowance, max_bytes)) is None:
            break
        result = _substituted(window, [new for old, new in zip(soft, shorter, strict=True) if new is not old])
        if result.used <= result.limit:
            return result if result.fits else None
        # A repaired pair does not cost what its messages cost, so the allowance can be too generous.
        allowance -= (result.used - result.limit) << attempt
    return None


def emptied(window: Window) -> Window:
    """A window that cannot fit holds nothing, so memory stays bounded. It is rebuilt once there is room."""
    layout = Layout(start=window.last + 1, ledger=window.layout.ledger, unfit=True, redacted=True)
    return window if window.layout == layout else replace(window, layout=layout, step_due=False).holding(())


def _user_words(window: Window, leaving: Sequence[Item]) -> tuple[Excerpt | None, Excerpt | None]:
    """The first user message and the newest one, of those that are out of the window."""
    task, request, most = window.layout.task, window.layout.request, window.excerpt_tokens
    requests = [item.entry for item in leaving if item.role == "user"]
    if requests and requests[0].seq == window.settings.first_user:
        task = excerpt_of(requests[0], most)
    if requests:
        request = excerpt_of(requests[-1], most)
    return task, task if task and request and request.seq == task.seq else request


def _shown(window: Window, excerpt: Excerpt | None, space: int) -> Excerpt | None:
    return shrunk(excerpt, space // KEPT_SHARE) if excerpt and excerpt.seq not in window.settings.pins else None


def _without_reasoning(window: Window) -> Window | None:
    """A reasoning item cannot be clipped, and is worth less than the results that the model has yet to read."""
    at = window.newest_round
    turn = [] if at is None else [item.entry for item in window.groups[at].items if item.role == "assistant"]
    plain = without_reasoning([unpack(entry.message) for entry in turn])
    return None if plain is None else _substituted(window, list(map(standing_in, turn, plain)))


def _substituted(window: Window, substitutes: Sequence[Item]) -> Window:
    """Records `substitutes` in the layout, and gives the layout its mark."""
    by_seq = {item.entry.seq: item for item in substitutes}
    layout = window.layout
    clips = {entry.seq: entry for entry in layout.clips} | {seq: item.entry for seq, item in by_seq.items()}
    mark = zlib.crc32(layout.opening)
    for entry in clips.values():
        mark = zlib.crc32(entry.message, mark)
    window = replace(window, layout=replace(layout, clips=tuple(clips.values()), mark=layout.start << 32 | mark))
    if not by_seq:
        return window
    return window.holding_items(by_seq.get(item.entry.seq, item) for item in items_of(window.groups))
