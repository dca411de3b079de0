"""Building a window from the store: on load, and after a change that reaches behind it. These functions block."""

import contextlib
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.grouping import grouped
from recentd.actors.compaction.ledger import ledger_text, redact_ledger, rewind_ledger
from recentd.actors.compaction.plan import settled
from recentd.actors.compaction.redaction import redacted
from recentd.actors.compaction.rounds import Item, item_of, items_of, same_turn
from recentd.actors.compaction.step import with_what_left
from recentd.actors.compaction.user_messages import has_later_request
from recentd.actors.compaction.window import MIN_ROOM, Window, restored, stored_item
from recentd.protocol.limits import MAX_CONTEXT_BYTES, MIB
from recentd.protocol.messages import read_packed
from recentd.protocol.messages.text import plain_text
from recentd.protocol.policy import Policy
from recentd.storage.records import ConversationBackoff, Entry, Head, Layout, Tally
from recentd.storage.store import Store

_PAGE_BYTES = MIB // 4
_WINDOWS_BACK = 3  # how much of the past a rebuild reads, for the verbatim part, the ledger and the digest
# How much further back it looks for the user's messages. Of older ones, it reads those that the layout had kept.
_SEARCHED_MESSAGES, _SEARCHED_BYTES = 5_000, 16 * MIB
_UNANSWERED = 100  # how many messages it passes, however large, to reach the newest round


class VersionConflict(Exception):
    """Someone else wrote the conversation first. Nothing was changed: load it again, and retry."""


class Loaded(Struct, frozen=True):
    head: Head
    saved: Window
    window: Window  # differs from `saved` if the daemon's default budget has changed since
    updated: float
    backlog: bool
    backoff: ConversationBackoff | None
    tally: Tally


def load_window(store: Store, name: str, default: Policy) -> Loaded | None:
    while stored := store.load(name):
        saved = restored(stored, default)
        with contextlib.suppress(VersionConflict):
            window = saved if saved.layout.redacted else _upgraded(store, stored.head, saved)
            if regained_room(window, window.space) or 0 < window.layout.budget < window.policy.budget:
                window = rebuilt(store, stored.head, window)
            return Loaded(
                stored.head, saved, settled(window), stored.updated, stored.backlog, stored.backoff, stored.tally
            )
    return None


@contextlib.contextmanager
def as_of(store: Store, head: Head) -> Iterator[None]:
    """Raises VersionConflict unless the reads within were all of version `head`, whatever else they raised."""
    try:
        yield
    finally:
        if head.id and store.head(head.name) != head:
            raise VersionConflict


def _upgraded(store: Store, head: Head, window: Window) -> Window:
    """A layout of format 1 gains the user's messages, which its next step will show."""
    if not window.layout.opening:
        return _without_secrets(store, head, window)
    past = _newest_first(store, head, window, window.start - 1)
    pinned = tuple(seq for seq in window.settings.pins if seq < window.start)
    blank = replace(window.layout, task=None, in_full=pinned, redacted=True)
    with as_of(store, head):
        layout = _with_past(store, head, window, blank, past, items_of(window.groups))
    has_flat_counts = bool(read_packed(layout.opening).media)
    return _without_secrets(store, head, replace(window, layout=layout, step_due=has_flat_counts))


def _without_secrets(store: Store, head: Head, window: Window) -> Window:
    """Format 1 let credentials into the ledger, the digest and the memo. If it did, the opening is written anew."""
    layout, memo = window.layout, window.memo.text if window.memo else ""
    if not (layout.opening or layout.ledger):
        return window
    with as_of(store, head):
        seqs = {line.first for line in layout.ledger}
        sources = {entry.seq: entry for seq in seqs for entry in store.entries(head.id, seq, seq, max_bytes=0)}
    texts = [memo, layout.digest, ledger_text(layout.ledger)]
    texts += [plain_text(read_packed(entry.message)) for entry in sources.values()]
    if all(redacted(text) == text for text in texts):
        return window
    clean = replace(layout, ledger=redact_ledger(layout.ledger, sources.__getitem__), digest=redacted(layout.digest))
    return replace(window, layout=clean, step_due=not layout.unfit)


def regained_room(window: Window, space_before: int) -> bool:
    """Whether the layout was cut for much less space than there is now."""
    layout = window.layout
    return window.space >= MIN_ROOM and (layout.unfit or (layout.mark != 0 and window.space > 1.5 * space_before))


def truncated(store: Store, head: Head, window: Window, last: int, generation: int) -> Window:
    """The window of messages `1..last`, under a new generation. The layout is kept where it still holds."""
    old, memo = window.settings, window.memo
    if memo and (memo.covered > last or not last):
        with as_of(store, head):
            memo = store.memo(head.id, last) if last else None
    settings = replace(
        old,
        generation=generation,
        system=min(old.system, last),
        first_user=old.first_user if old.first_user <= last else 0,
        thinking_from=min(old.thinking_from, last + 1),
        counted_from=min(old.counted_from, last + 1),
        recalled=False,
        prompt=old.prompt if last else None,
    )
    items = items_of(window.groups)
    kept = [item for item in items if item.entry.seq <= last]
    shorter = replace(window, settings=settings, memo=memo, last=last, system=window.system[:last])
    shorter = shorter.with_pins(pin for pin in window.pins if pin.entry.seq <= last).with_items(kept)

    layout = window.layout
    if last <= len(window.system) and memo is None:
        return replace(shorter, settings=replace(shorter.settings, thinking_from=0), layout=Layout(), step_due=False)
    names_removed = any(line.first > last for line in layout.ledger)  # an earlier rewind brought their messages back
    if layout.unfit or (layout.start and not kept) or layout.covered > last or names_removed:
        return rebuilt(store, head, shorter)
    live_again = layout.start and has_later_request(items) and not has_later_request(kept)
    unread_clipped = any(not kept or clip.seq >= shorter.groups[shorter.unread].first for clip in layout.clips)
    return rebuilt(store, head, shorter) if live_again or unread_clipped else shorter


def rebuilt(store: Store, head: Head, window: Window) -> Window:
    """The window made afresh from the stored originals and its memo. It is not settled yet."""
    with as_of(store, head):
        return _rebuilt(store, head, window)


def _rebuilt(store: Store, head: Head, window: Window) -> Window:
    past = _newest_first(store, head, window, window.last)
    items: list[Item] = []
    tokens, size, has_round = 0, 0, False
    for item in past:
        enough = tokens > _WINDOWS_BACK * window.limit or size > 2 * MAX_CONTEXT_BYTES
        if enough and (has_round or len(items) > _UNANSWERED) and _is_boundary(item, items[-1]):
            past = chain([item], past)
            break
        items.append(item)
        has_round |= item.role == "assistant"
        tokens += item.entry.tokens
        size += len(item.entry.message)
    items.reverse()

    layout = Layout()
    if items and items[0].entry.seq > len(window.system) + 1:
        blank = Layout(items[0].entry.seq, ledger=rewind_ledger(window.layout.ledger, window.last))
        layout = _with_past(store, head, window, blank, past, items)

    fresh = replace(window, layout=layout, step_due=bool(layout.start or window.memo)).with_items(items).revised()
    return fresh.without_thinking() if window.layout.start or window.layout.clips else fresh


def _with_past(
    store: Store, head: Head, window: Window, blank: Layout, past: Iterator[Item], staying: list[Item]
) -> Layout:
    """`blank` with what it keeps of the messages before its start, which `past` gives newest first."""
    items, size = [], 0
    for item in past:
        items.append(item)
        size += len(item.entry.message)
        if (len(items) >= _SEARCHED_MESSAGES or size >= _SEARCHED_BYTES) and not item.results:
            break
    old, oldest = window.layout, items[-1].entry.seq if items else blank.start
    known = {window.settings.first_user, *(quote.seq for quote in old.words), *(each.seq for each in old.requests)}
    known |= {*old.lasting.sources, *(notice.entry.seq for notice in old.lasting.notices)}
    seqs = sorted(seq for seq in known if len(window.system) < seq < oldest)
    older = [item_of(entry) for seq in seqs for entry in store.entries(head.id, seq, seq, max_bytes=0)]
    blank = replace(blank, answered=old.answered if old.answered < oldest else 0)
    return with_what_left(blank, window, grouped(older + items[::-1]), staying)


def entries_of(store: Store, head: Head, first: int, last: int, max_bytes: int) -> list[Entry]:
    with as_of(store, head):
        return store.entries(head.id, first, last, max_bytes=max_bytes)


def _is_boundary(item: Item, following: Item) -> bool:
    return not following.results and not same_turn(item, following)


def _newest_first(store: Store, head: Head, window: Window, last: int) -> Iterator[Item]:
    first = len(window.system) + 1
    while last >= first and (page := store.entries(head.id, first, last, max_bytes=_PAGE_BYTES, newest=True)):
        yield from (stored_item(entry, window.settings) for entry in reversed(page))
        last = page[0].seq - 1
