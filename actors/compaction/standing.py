"""Messages that stay beside the opening, in their own role: later system messages, and changes of tools or settings."""

from collections.abc import Sequence

from msgspec.structs import replace

from recentd.actors.compaction.carrying import carried_on
from recentd.actors.compaction.clipping import clipped
from recentd.actors.compaction.digest import has_directive
from recentd.actors.compaction.rounds import Group, Item, item_of, items_of, standing_in, unpack
from recentd.protocol.limits import MIB
from recentd.protocol.messages import read
from recentd.protocol.messages.editing import without_cache_marks
from recentd.storage.records import Entry, Lasting, Notice

_NOTICES_DIVISOR = 8
_MAX_NOTICES = 32  # some applications send one with every turn
_MAX_NOTICE_BYTES = MIB // 8
_MAX_SOURCES = 1_000
_MAX_EFFECTS_SHARE = 0.6


def lasting_after(lasting: Lasting, leaving: Sequence[Group], budget: int) -> Lasting:
    """What lasts once `leaving` has left too."""
    if sources := [item.entry.seq for group in leaving if any(i.lasts for i in group.items) for item in group.items]:
        before, after = carried_on(lasting.before, lasting.after, leaving)
        lasting = replace(lasting, before=before, after=after, sources=(*lasting.sources, *sources)[-_MAX_SOURCES:])
    if notices := [notice for item in items_of(leaving) if item.role == "system" and (notice := _notice_of(item))]:
        lasting = replace(lasting, notices=_fitted([*lasting.notices, *notices], budget // _NOTICES_DIVISOR))
    return lasting


def standing(lasting: Lasting, space: int) -> tuple[tuple[Entry, ...], tuple[Entry, ...], bool]:
    """The messages to show before and after the opening within `space`, and whether they keep every effect."""
    before, after = lasting.before, lasting.after
    if _tokens(after) > space * _MAX_EFFECTS_SHARE:
        after = ()
    if _tokens(before + after) > space * _MAX_EFFECTS_SHARE:
        before = ()
    notices = _fitted(lasting.notices, (space - _tokens(before + after)) // _NOTICES_DIVISOR)
    return before, (*(notice.entry for notice in notices), *after), (before, after) == (lasting.before, lasting.after)


def _notice_of(item: Item) -> Notice | None:
    message = without_cache_marks(unpack(item.entry.message))
    reading = read(message)
    if reading.transient or not reading.text.strip():
        return None
    if item.lasts or item.images:  # its effects are carried on apart from its text
        message = {"role": message["role"], "content": reading.text}
    entry = standing_in(item.entry, message).entry if item.lasts or item.images or item.marks else item.entry
    return Notice(entry, has_directive(reading.text))


def _fitted(notices: Sequence[Notice], most: int) -> tuple[Notice, ...]:
    """Each text once, in order, within `most` tokens. The oldest go first, and rules last."""
    distinct = list({notice.entry.message: notice for notice in notices}.values())
    kept: list[Notice] = []
    for notice in sorted(distinct, key=lambda notice: (not notice.rule, -notice.entry.seq))[:_MAX_NOTICES]:
        if notice.entry.tokens > most or len(notice.entry.message) > _MAX_NOTICE_BYTES:
            allowance = most if len(distinct) == 1 else most // 2
            if not (short := clipped([item_of(notice.entry)], allowance, _MAX_NOTICE_BYTES)):
                continue
            notice = replace(notice, entry=short[0].entry)
        most -= notice.entry.tokens
        kept.append(notice)
    return tuple(sorted(kept, key=lambda notice: notice.entry.seq))


def _tokens(entries: Sequence[Entry]) -> int:
    return sum([entry.tokens for entry in entries])
