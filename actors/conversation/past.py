"""`context` with `at`. Contexts are not stored: a layout or a prompt is, once, when another takes its place."""

from functools import partial

from msgspec import Raw
from msgspec.structs import replace

from recentd.actors.compaction.recalled_context import RecalledContext, dropped_before
from recentd.actors.compaction.rounds import item_of, items_of
from recentd.actors.compaction.window import Window
from recentd.actors.conversation.loading import as_of
from recentd.actors.runtime import threads
from recentd.protocol.errors import NotFound
from recentd.protocol.replies import ContextResult, Source, Standing
from recentd.storage.past import Past, PastLayout, PastPrompt, PastRecall
from recentd.storage.records import Calibration, Head, Layout, Settings, Tally
from recentd.storage.store import Store

_ALL_BYTES = 2**40  # the range is one that a window has held


def replaced_parts(before: Window, after: Window, tally: Tally, through: int) -> tuple[list[Past], Tally]:
    """What `after` replaces, which held while the last message was `through` at most; and the new tally."""
    parts, since = [], max(after.last, through + 1)
    lost_thinking = after.settings.thinking_from != before.settings.thinking_from
    if after.layout.mark != before.layout.mark or after.layout.unfit != before.layout.unfit or (
        lost_thinking and any(item.signed for item in items_of(before.groups))
    ):  # fmt: skip
        parts.append(Past(tally.layout_since, through, _past_layout(before)))
        tally = replace(tally, layout_since=since)
    only_grew = after.prompt[: len(before.prompt)] == before.prompt and before.last == len(before.prompt)
    if after.prompt != before.prompt and not only_grew:
        parts.append(Past(tally.prompt_since, through, PastPrompt(before.prompt)))
        tally = replace(tally, prompt_since=since)
    return [past for past in parts if max(past.since, 1) <= past.through], tally


async def past_recall(store: Store, head: Head, recall: RecalledContext) -> PastRecall:
    ids, sources = {head.name: head.id}, recall.sources
    if others := {source.conversation for source in sources} - {head.name}:
        ids |= await threads.read(lambda: {other.name: other.id for other in map(store.head, others) if other})
    known = [(ids[source.conversation], source.seq) for source in sources if source.conversation in ids]
    return PastRecall(known, recall.start)


def _sources(store: Store, recall: PastRecall) -> list[Source]:
    """Without those of conversations that have been deleted."""
    ids = {conversation for conversation, _ in recall.sources}
    names = {head.id: head.name for conversation in ids for head in store.heads(conversation - 1, 1)}
    return [Source(names[conversation], seq) for conversation, seq in recall.sources if conversation in names]


async def context_at(
    store: Store, head: Head, window: Window, tally: Tally, at: int, *, local: bool
) -> ContextResult[Raw]:
    """`local` says that the built-in digest is the summariser, so that no gap counts as degraded."""
    if not 1 <= at <= window.last:
        raise NotFound(f"there is no message {at}; the last is {window.last}")
    return await threads.read(partial(_context_at, store, head, window, tally, at, local))


def _context_at(store: Store, head: Head, window: Window, tally: Tally, at: int, local: bool) -> ContextResult[Raw]:
    with as_of(store, head):
        past, prompt = store.past_part(head.id, PastLayout, at), store.past_part(head.id, PastPrompt, at)
        recall = store.past_part(head.id, PastRecall, at)
        if at < window.last and ((not past and at < tally.layout_since) or (not prompt and at < tally.prompt_since)):
            raise NotFound(f"no context is known from when {at} was the last message; it may have been amid a batch")
        past = past or _past_layout(window)
        if past.layout.unfit:
            raise NotFound(f"there was no context when {at} was the last message: the budget left no room")
        settings = Settings(
            generation=0,
            thinking_from=past.thinking_from,
            calibration=Calibration(past.scale, past.overhead, 0, 0, 0),
            prompt=prompt.entries if prompt else window.settings.prompt,
        )
        then = Window(window.policy, settings, past.layout, last=at, system=window.system[:at])
        entries = store.entries(head.id, then.start, at, max_bytes=_ALL_BYTES) if then.start <= at else []
    clips = {clip.seq: clip for clip in past.layout.clips}
    then = then.with_items(item_of(clips.get(entry.seq, entry)) for entry in entries)
    start, kept = then.start, {seq for seq in past.kept if seq <= at}
    if recall and recall.start:
        then, start = dropped_before(then, recall.start), recall.start
        kept |= {item.entry.seq for item in items_of(then.groups) if item.entry.seq < start}
    clipped = sorted(seq for seq in clips if seq >= start or seq in kept or seq < then.start)
    return ContextResult(
        [Raw(message) for message in then.messages()],
        then.tokens,
        past.budget,
        then.degraded and not local,
        at,
        cursor="",
        recalled=_sources(store, recall) if recall else [],
        standing=Standing(start, max(past.layout.covered, 0), clipped, sorted(kept)),
    )


def _past_layout(window: Window) -> PastLayout:
    now = window.layout
    layout = Layout(
        now.start, now.covered, now.opening, now.bridge, now.parts, clips=now.clips, unfit=now.unfit,
        leading=now.leading, standing=now.standing, shape=now.shape, mid_turn=now.mid_turn, squeezed=now.squeezed,
    )  # fmt: skip
    kept = {*range(1, len(window.system) + 1), *now.in_full}
    return PastLayout(
        layout, window.settings.thinking_from, sorted(kept), window.policy.budget, window.scale, window.overhead
    )
