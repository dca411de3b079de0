"""`sync`: finding what differs between the caller's whole history and the stored one, and storing just that."""

from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.erasure import without_redacted
from recentd.actors.compaction.intake import admit, checked
from recentd.actors.compaction.opening import BLOCK_START, Pin
from recentd.actors.compaction.rounds import Item, item_of, items_of, pack, unpack
from recentd.actors.compaction.window import Window
from recentd.actors.conversation.commands import with_report
from recentd.actors.conversation.loading import VersionConflict, entries_of
from recentd.actors.conversation.state import ConversationState
from recentd.actors.runtime import clock, threads
from recentd.protocol.errors import BadRequest, Stale
from recentd.protocol.limits import MIB
from recentd.protocol.messages.editing import comparable, without_cache_marks
from recentd.protocol.requests import Sync
from recentd.storage.records import Entry
from recentd.storage.store import Store


class Difference(Struct):
    keep: int  # the stored messages that stand
    replaced: list[Entry] = []  # system messages with other words
    amended: list[Entry] = []  # the same words, with `cache_control` moved
    added: list[Item] = []


async def sync(state: ConversationState, store: Store, request: Sync, size: int) -> None:
    window = state.window
    first_skipped, last_skipped = request.skip or (1, 0)
    if request.skip:
        if not 1 <= first_skipped <= min(last_skipped, len(request.messages) + 1):
            raise BadRequest("`skip` must be a range of seqs that starts within or just after `messages`")
        vouched = (request.cursor or "").split(".")[:2] == window.lineage.split(".")[:2]
        if not vouched or last_skipped > window.last:
            raise Stale("the conversation has changed since that cursor; send the whole list")

    compare = partial(_difference, state, store, request, range(first_skipped, last_skipped + 1), clock.stamp())
    in_memory = last_skipped == window.last and first_skipped <= len(window.system) + 1
    difference = await (threads.compute(size, compare) if in_memory else threads.read(compare))
    rewound = difference.keep < window.last
    overridden = window.settings.prompt is not None  # by `system`; but the caller's list has the last word
    if rewound:
        window = await state.truncated(difference.keep)
    if overridden:
        window = replace(window, settings=replace(window.settings, prompt=None)).revised()
    if difference.replaced or difference.amended:
        system = {entry.seq: entry for entry in (*difference.replaced, *difference.amended)}
        window = replace(window, system=tuple(system.get(entry.seq, entry) for entry in window.system)).revised()
        window = _amended(await state.with_room(window), difference.amended)
    elif overridden and not rewound:
        window = await state.with_room(window)
    if difference.added:
        window = await threads.compute(size, partial(window.extended, difference.added, served=state.served_form))
    if difference.replaced or overridden:  # the replies just added were given under the old words too
        window = window.without_thinking()
    if (window := with_report(state, window, request.input_tokens)) is state.window:
        return
    await state.commit(
        window,
        truncate=difference.keep if rewound else None,
        displace=rewound,
        replaced=tuple(difference.replaced),
        displaced=state.window.settings.prompt or (),
        amended=tuple(difference.amended),
        entries=[item.entry for item in difference.added],
    )


def _difference(state: ConversationState, store: Store, request: Sync, skipped: range, now: str) -> Difference:
    window = state.window
    messages = without_redacted([bytes(message) for message in request.messages], window.settings.redactions)
    difference = Difference(min(window.last, len(messages) + len(skipped)))
    sent = [range(1, skipped.start), range(skipped.stop, difference.keep + 1)]
    for index, stored in enumerate(entry for seqs in sent for entry in _stored(state, store, seqs)):
        if messages[index] == stored.message:
            continue
        item = checked(messages[index], index, stored.seq, stored.time)
        given, known = unpack(item.entry.message), unpack(stored.message)
        if given == known:
            continue
        if comparable(given) == comparable(known):
            difference.amended.append(item.entry)
        elif stored.seq <= len(window.system) and item.role == "system":
            difference.replaced.append(replace(item.entry, time=now))
        elif stored.seq < skipped.stop:
            raise Stale("a message before `skip` was edited; send the whole list")
        elif window.layout.opening and BLOCK_START.encode() in item.entry.message:
            raise BadRequest("`sync` takes your own whole history, but this list is a context that recentd returned")
        else:
            difference.keep = stored.seq - 1
            break
    compared = difference.keep - len(skipped)
    difference.added = admit(messages[compared:], difference.keep + 1, None, now, first_index=compared)
    return difference


def _stored(state: ConversationState, store: Store, seqs: range) -> Iterator[Entry]:
    system = state.window.system
    yield from system[seqs.start - 1 : seqs.stop - 1]
    first = max(seqs.start, len(system) + 1)
    while first < seqs.stop:
        page = entries_of(store, state.head, first, seqs.stop - 1, MIB)
        if not page:
            raise VersionConflict
        yield from page
        first = page[-1].seq + 1


def _amended(window: Window, amended: list[Entry]) -> Window:
    """Contexts carry `cache_control` where the caller has it now: stale marks would pile up past the limit."""
    shown = {entry.seq: entry for entry in amended}
    if not shown.keys().isdisjoint(window.settings.pins):
        window = window.with_pins(Pin(shown.get(pin.entry.seq, pin.entry)) for pin in window.pins)
    if not any(seq >= window.start for seq in shown):
        return window
    if any(clip.seq in shown for clip in window.layout.clips):
        clips = tuple(
            replace(clip, message=pack(without_cache_marks(unpack(clip.message)))) for clip in window.layout.clips
        )
        window = replace(window, layout=replace(window.layout, clips=clips))
        shown |= {clip.seq: clip for clip in clips}
    items = items_of(window.groups)
    return window.with_items(item_of(shown[i.entry.seq]) if i.entry.seq in shown else i for i in items)
