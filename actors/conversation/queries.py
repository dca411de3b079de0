"""The requests that read a conversation."""

from functools import partial

from msgspec import Raw
from msgspec.structs import replace

from recentd.actors.compaction import recalled_context
from recentd.actors.compaction.backoff import is_dead_letter
from recentd.actors.compaction.erasure import exported
from recentd.actors.compaction.tokens import REQUEST_FRAMING
from recentd.actors.compaction.window import MIN_ROOM, Window
from recentd.actors.conversation.compression import CompressionStatus
from recentd.actors.conversation.recall import recalled
from recentd.actors.conversation.state import ConversationState
from recentd.actors.runtime import threads
from recentd.actors.search.indexer import Indexer
from recentd.protocol import replies, requests
from recentd.protocol.errors import CannotFit
from recentd.protocol.limits import MAX_PAGE_BYTES
from recentd.storage.records import Entry
from recentd.storage.store import Store

ContextRequest = requests.Context | requests.Turn


async def context(state: ConversationState, indexer: Indexer, request: ContextRequest) -> replies.ContextResult[Raw]:
    window = state.window
    if not window.fits and (window.last or window.layout.unfit):
        raise _cannot_fit(window)
    recall = await _recall(state, indexer, request.query) if request.query else None
    shared = recall.shared if recall else window.settled_length
    keep = None if request.cursor is None else min(shared, _known(window, request.cursor))
    messages = recall.messages[keep:] if recall else window.messages(keep or 0)

    used = recall.used if recall else window.used
    state.note_served(used)
    return replies.ContextResult(
        [Raw(message) for message in messages],
        window.scaled(used) if window.length else 0,
        window.policy.budget,
        state.degraded,
        window.last,
        f"{window.lineage}.{shared}",
        keep,
        state.whole_tokens if window.length else 0,
        recall.sources if recall else [],
    )


def _known(window: Window, cursor: str) -> int:
    """How many leading messages the holder of `cursor` already has."""
    lineage, _, count = cursor.rpartition(".")
    return int(count) if lineage == window.lineage and count.isdecimal() else 0


async def _recall(state: ConversationState, indexer: Indexer, query: str) -> recalled_context.RecalledContext | None:
    window = state.window
    recall = await recalled(indexer, state.head, window, query)
    if recall and not (window.settings.recalled and state.tally.served_seq == window.last):
        await state.save(replace(window, settings=replace(window.settings, recalled=True)), recall)
    return recall


def _cannot_fit(window: Window) -> CannotFit:
    system, pins = (round(tokens * window.scale) for tokens in (window.system_tokens, window.pin_tokens))
    return CannotFit(
        f"system messages ({system:,} tokens), pins ({pins:,}) and overhead ({window.overhead:,}) leave less than "
        f"{MIN_ROOM} tokens of the budget of {window.policy.budget:,}. All messages are stored, up to seq "
        f"{window.last}; raise the budget, unpin something or shorten the system prompt",
        {
            "budget": window.policy.budget,
            "system": system,
            "pins": pins,
            "overhead": window.overhead,
            "stored": True,
            "seq": window.last,
        },
    )


async def history(state: ConversationState, store: Store, request: requests.History) -> replies.HistoryPage[Raw]:
    conversation, last = state.head.id, state.window.last
    entries: list[Entry] = []
    more = False
    if request.displaced and state.exists:
        page = partial(store.displaced, conversation, request.after, request.limit, max_bytes=MAX_PAGE_BYTES)
        entries, more = await threads.read(page)
    elif not request.displaced and request.after < last:
        first, through = request.after + 1, min(last, request.after + request.limit)
        entries = await state.entries(first, through, max_bytes=MAX_PAGE_BYTES)
        more = bool(entries) and entries[-1].seq < last
    return replies.HistoryPage([replies.HistoryEntry(e.seq, e.time, Raw(e.message)) for e in entries], more)


async def memos(state: ConversationState, store: Store, request: requests.Memos) -> replies.MemoPage:
    found = await threads.read(partial(store.memos, state.head.id, request.after, request.limit + 1))
    page, chars = [], 0
    for memo in found[: request.limit]:
        page.append(replies.MemoEntry(memo.covered, memo.text))
        if (chars := chars + len(memo.text)) > MAX_PAGE_BYTES:
            break
    return replies.MemoPage(page, len(page) < len(found))


async def search(state: ConversationState, indexer: Indexer, request: requests.Search) -> replies.Hits:
    last = state.window.last
    return replies.Hits(await indexer.search(state.head, last, request.query, request.limit) if last else [])


async def jobs(
    state: ConversationState, store: Store, request: requests.Jobs, running: replies.JobRecord | None
) -> replies.JobList:
    await state.wait_for_writer()
    records = await threads.read(partial(store.jobs, state.head.id, request.limit))
    if running:
        records = [running, *(record for record in records if record.id != running.id)]
    return replies.JobList(records[: request.limit])


def gauge(state: ConversationState, job: replies.JobKind | None) -> replies.Gauge:
    window = state.window
    fill = round(max(0.0, window.fill), 3)
    return replies.Gauge(
        state.head.name,
        window.last,
        window.tokens,
        window.policy.budget,
        fill,
        state.degraded,
        job,
        state.tally.savings,
    )


def status(state: ConversationState, compression: CompressionStatus) -> replies.ConversationStatus:
    window = state.window
    opening = dict(window.layout.parts)
    framing = opening.pop("framing", 0) + REQUEST_FRAMING
    return replies.ConversationStatus(
        gauge=gauge(state, compression.job),
        policy=window.policy,
        choices=window.settings.choices,
        parts={"system": window.system_tokens, **opening, "verbatim": window.verbatim_tokens, "framing": framing},
        scale=window.scale,
        room=window.room,
        start=window.start,
        covered=window.memo.covered if window.memo else 0,
        memo=window.memo.text if window.memo else None,
        ledger=[identifier.text for identifier in window.layout.ledger],
        pins=list(window.settings.pins),
        pending=(window.covered + 1, window.start - 1) if window.covered + 1 < window.start else None,
        waiting_for=compression.waiting_for,
        failures=compression.backoff.failures if compression.backoff else 0,
        dead_letter=is_dead_letter(compression.backoff),
        system=None if window.settings.prompt is None else [Raw(entry.message) for entry in window.prompt],
        redactions=list(map(exported, window.settings.redactions)),
    )
