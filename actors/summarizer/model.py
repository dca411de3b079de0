"""Summaries from a model: attempts and their deadline, map-reduce, and shortening."""

import hashlib
from collections.abc import Sequence
from functools import partial

import attrs
import trio

from recentd.actors.compaction.tokens import count
from recentd.actors.llm.errors import EndpointFault, InputFault, SummaryError
from recentd.actors.llm.provider import Provider
from recentd.actors.runtime.threads import compute
from recentd.actors.summarizer import segments
from recentd.actors.summarizer.asking import Asker, Overflow, on_reply
from recentd.actors.summarizer.interface import Assignment, Work
from recentd.actors.summarizer.limits import SMALLEST_INPUT, Limits, halved
from recentd.actors.summarizer.prompts import Brief, Prompt, Style, memo_brief, part_brief, shortening_brief
from recentd.actors.summarizer.segments import Piece

PAUSES = (1.0, 2.0)  # between attempts
PATIENCE = 300.0  # seconds that a job may go without finishing a segment

# Shares of the input limit.
MEMO_SHARE = 4
_PART_SHARE = 8
_TASK_SHARE = 12

# A batch is two waves of parallel requests, within these bounds. The notes of four just about fill one last request.
_FEWEST_REQUESTS, _MOST_REQUESTS = 4, 16

_LEVELS = 4  # of notes on notes
_KEPT_SEGMENTS = 256


class ModelSummarizer:
    local = False

    def __init__(self, provider: Provider, *, input_tokens: int, timeout: float, concurrency: int = 8) -> None:
        self._batch_requests = min(max(2 * concurrency, _FEWEST_REQUESTS), _MOST_REQUESTS)
        self._asker = Asker(provider, Limits(input_tokens), timeout)
        self._patience = max(PATIENCE, timeout + 60)

    @property
    def description(self) -> str:
        return self._asker.provider.description

    @property
    def batch_tokens(self) -> int:
        return self._batch_requests * self._asker.limits.configured

    async def summarize(self, assignment: Assignment, work: Work) -> str:
        pauses, last = iter(PAUSES), ""
        with trio.move_on_after(self._patience) as deadline:
            job = _Job(self._asker, assignment, work, deadline, self._patience)
            while True:
                work.attempts += 1
                try:
                    return await job.attempt()
                except SummaryError as fault:
                    pause = _pause_after(fault, next(pauses, None))
                    if pause is None or trio.current_time() + pause >= deadline.deadline:
                        raise
                    last = f"; before that, {fault}"
                await trio.sleep(pause)
        raise EndpointFault(f"no summary within {self._patience:g} s{last}")


def _pause_after(fault: SummaryError, pause: float | None) -> float | None:
    """None if another attempt is pointless."""
    if pause is None or isinstance(fault, Overflow):
        return None
    if isinstance(fault, EndpointFault):
        return None if fault.lasting else max(pause, fault.retry_after or 0)
    return pause


@attrs.define
class _Job:
    _asker: Asker
    _assignment: Assignment
    _work: Work
    _deadline: trio.CancelScope
    _patience: float
    _limit: int = attrs.field(init=False)
    _style: Style = attrs.field(init=False)
    _queued: set[trio.CancelScope] = attrs.field(init=False, factory=set)

    def __attrs_post_init__(self) -> None:
        given = self._assignment
        self._limit = self._asker.limits.input_tokens()
        self._style = Style(given.instructions, given.detailed, given.now if given.ageing else "")

    async def attempt(self) -> str:
        first_limit = self._limit
        while True:
            try:
                memo = await self._memo()
            except Overflow as overflow:
                if self._limit <= SMALLEST_INPUT:
                    raise
                self._limit = halved(self._limit, overflow.tokens)
            else:
                if self._limit < first_limit:
                    self._asker.limits.note_lowered(self._limit)
                return memo

    async def _memo(self) -> str:
        given, limit = self._assignment, self._limit
        most = min(given.max_tokens, limit // MEMO_SHARE)
        final = memo_brief(self._style, most, limit)
        part = part_brief(self._style, min(max(most, 256), limit // _PART_SHARE), limit)
        task = [segments.block("task", given.task, limit // _TASK_SHARE)] if given.task else []
        part_room = limit - part.tokens - segments.size(task)
        memo, pieces = await compute(
            len(given.memo) + sum(len(entry.message) for entry in given.entries),
            lambda: (
                segments.blocks("memo", given.memo, part_room) if given.memo else [],
                segments.message_pieces(given.entries, part_room),
            ),
        )
        if not memo and not pieces:
            return ""
        room = limit - final.tokens - segments.size(task)
        if segments.size(memo) + min(segments.size(pieces), part.summary_tokens) <= room:
            room -= segments.size(memo)
        else:  # written for a larger limit, or by the application: it is condensed like the messages
            memo, pieces = [], memo + pieces
        excess = segments.size(pieces) - room
        if given.task_in_entries and excess <= segments.size(task):
            task = []
        elif excess > 0:
            pieces = await self._condense(pieces, room, part, task, part_room)

        tokens, summary = await self._summary(final.on(task + memo + pieces))
        if tokens > most:
            raise InputFault(f"the summary has {tokens} tokens even after shortening; the limit is {most}")
        return summary

    async def _condense(
        self, pieces: list[Piece], room: int, brief: Brief, task: list[Piece], part_room: int
    ) -> list[Piece]:
        """Notes on `pieces` that fit in `room`."""
        for level in range(_LEVELS):
            first, *later = segments.pack(pieces, part_room)
            opening = first if self._assignment.task_in_entries and not level else task + first
            notes = await self._map([brief.on(opening), *(brief.on(task + segment) for segment in later)])
            before = segments.size(pieces)
            pieces = [await on_reply(text, partial(segments.block, "notes", text, part_room)) for text in notes]
            if segments.size(pieces) <= room or segments.size(pieces) >= before or len(pieces) == 1:
                break
        return await on_reply("".join(notes), partial(segments.newest_first, notes, room))

    async def _map(self, prompts: Sequence[Prompt]) -> list[str]:
        """After a failure, requests in flight finish and are kept; those still at the gate are withdrawn."""
        kept = self._work.segments
        keys = [hashlib.blake2b((prompt.system + prompt.user).encode(), digest_size=16).digest() for prompt in prompts]
        notes = {key: kept[key] for key in keys if key in kept}
        faults: list[SummaryError] = []

        async def summarize_segment(key: bytes, prompt: Prompt) -> None:
            if faults:
                return
            try:
                _, text = await self._summary(prompt)
            except SummaryError as fault:
                faults.append(fault)
                while self._queued:
                    self._queued.pop().cancel()
                return
            notes[key] = kept[key] = text
            if len(kept) > _KEPT_SEGMENTS:
                del kept[next(iter(kept))]
            self._deadline.relative_deadline = self._patience

        async with trio.open_nursery() as nursery:
            for key, prompt in dict(zip(keys, prompts, strict=True)).items():
                if key not in notes:
                    nursery.start_soon(summarize_segment, key, prompt)
        if faults:
            raise max(faults, key=lambda fault: isinstance(fault, EndpointFault))
        return [notes[key] for key in keys]

    async def _summary(self, prompt: Prompt) -> tuple[int, str]:
        """Its tokens and its text, after one shortening pass if it is too long. It may still be."""
        text = await self._asker.ask(prompt, self._work, self._limit, self._queued)
        tokens = await on_reply(text, partial(count, text))
        if tokens <= prompt.summary_tokens:
            return tokens, text
        brief = shortening_brief(self._style, prompt.summary_tokens, self._limit)
        draft = await on_reply(text, partial(segments.block, "notes", text, self._limit - brief.tokens))
        shorter = await self._asker.ask(brief.on([draft]), self._work, self._limit, self._queued)
        return min((tokens, text), (await on_reply(shorter, partial(count, shorter)), shorter))
