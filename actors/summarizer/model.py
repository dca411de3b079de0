"""Summaries from a model: attempts and their deadline, map-reduce, and shortening."""

import hashlib
from collections.abc import Sequence
from functools import partial

import attrs
import trio

from recentd.actors.compaction.tokens import count_and_remember
from recentd.actors.llm.errors import EndpointFault, InputFault, ModelError
from recentd.actors.llm.provider import Provider
from recentd.actors.runtime.threads import compute
from recentd.actors.summarizer import segments
from recentd.actors.summarizer.asking import Overflow, SummaryRequester, compute_on_reply
from recentd.actors.summarizer.interface import JobProgress, SummaryInput
from recentd.actors.summarizer.limits import SMALLEST_INPUT, Limits, halved
from recentd.actors.summarizer.prompts import (
    Prompt,
    PromptTemplate,
    Style,
    memo_template,
    notes_template,
    shortening_template,
)
from recentd.actors.summarizer.segments import Piece

RETRY_DELAYS = (1.0, 2.0)  # between attempts
PROGRESS_TIMEOUT = 300.0  # seconds that a job may go without finishing a segment

# The input limit is divided by these, to give the size of the memo, of one segment's notes and of the task.
MEMO_DIVISOR = 4
_NOTES_DIVISOR = 8
_TASK_DIVISOR = 12

# A batch has twice as many requests as can run at once, within these bounds. The notes of four about fill one request.
_MIN_BATCH_REQUESTS, _MAX_BATCH_REQUESTS = 4, 16

_MAX_REDUCE_LEVELS = 4  # how often notes may be summarised again
_MAX_CACHED_SEGMENTS = 256


class ModelSummarizer:
    local = False

    def __init__(self, provider: Provider, *, input_tokens: int, timeout: float, concurrency: int = 8) -> None:
        self._batch_requests = min(max(2 * concurrency, _MIN_BATCH_REQUESTS), _MAX_BATCH_REQUESTS)
        self._requester = SummaryRequester(provider, Limits(input_tokens), timeout)
        self._progress_timeout = max(PROGRESS_TIMEOUT, timeout + 60)

    @property
    def description(self) -> str:
        return self._requester.provider.description

    @property
    def batch_tokens(self) -> int:
        return self._batch_requests * self._requester.limits.configured

    async def summarize(self, assignment: SummaryInput, work: JobProgress) -> str:
        delays, last_error = iter(RETRY_DELAYS), ""
        with trio.move_on_after(self._progress_timeout) as deadline:
            job = _Job(self._requester, assignment, work, deadline, self._progress_timeout)
            while True:
                work.attempts += 1
                try:
                    return await job.attempt()
                except ModelError as fault:
                    delay = _delay_after(fault, next(delays, None))
                    if delay is None or trio.current_time() + delay >= deadline.deadline:
                        raise
                    last_error = f"; before that, {fault}"
                await trio.sleep(delay)
        raise EndpointFault(f"no summary within {self._progress_timeout:g} s{last_error}")


def _delay_after(fault: ModelError, delay: float | None) -> float | None:
    """None if another attempt is pointless."""
    if delay is None or isinstance(fault, Overflow):
        return None
    if isinstance(fault, EndpointFault):
        return None if fault.lasting else max(delay, fault.retry_after or 0)
    return delay


@attrs.define
class _Job:
    _requester: SummaryRequester
    _assignment: SummaryInput
    _work: JobProgress
    _deadline: trio.CancelScope
    _progress_timeout: float
    _limit: int = attrs.field(init=False)
    _style: Style = attrs.field(init=False)
    _queued: set[trio.CancelScope] = attrs.field(init=False, factory=set)

    def __attrs_post_init__(self) -> None:
        given = self._assignment
        self._limit = self._requester.limits.input_tokens()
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
                    self._requester.limits.note_lowered(self._limit)
                return memo

    async def _memo(self) -> str:
        given, limit = self._assignment, self._limit
        max_tokens = min(given.max_tokens, limit // MEMO_DIVISOR)
        for_memo = memo_template(self._style, max_tokens, limit)
        for_notes = notes_template(self._style, min(max(max_tokens, 256), limit // _NOTES_DIVISOR), limit)
        task = [segments.block("task", given.task, limit // _TASK_DIVISOR)] if given.task else []
        segment_room = limit - for_notes.tokens - segments.size(task)
        memo, pieces = await compute(
            len(given.memo) + sum(len(entry.message) for entry in given.entries),
            lambda: (
                segments.memo_blocks(given.memo, segment_room) if given.memo else [],
                segments.message_pieces(given.entries, segment_room),
            ),
        )
        if not memo and not pieces:
            return ""
        room = limit - for_memo.tokens - segments.size(task)
        if segments.size(memo) + min(segments.size(pieces), for_notes.summary_tokens) <= room:
            room -= segments.size(memo)
        else:  # written for a larger limit, or by the application: it is condensed like the messages
            memo, pieces = [], memo + pieces
        excess = segments.size(pieces) - room
        if given.task_in_entries and excess <= segments.size(task):
            task = []
        elif excess > 0:
            pieces = await self._condense(pieces, room, for_notes, task, segment_room)

        tokens, summary = await self._summary(for_memo.on(task + memo + pieces))
        if tokens > max_tokens:
            raise InputFault(f"the summary has {tokens} tokens even after shortening; the limit is {max_tokens}")
        return summary

    async def _condense(
        self, pieces: list[Piece], room: int, template: PromptTemplate, task: list[Piece], segment_room: int
    ) -> list[Piece]:
        """Notes on `pieces` that fit in `room`."""
        for level in range(_MAX_REDUCE_LEVELS):
            first, *later = segments.pack(pieces, segment_room)
            first_pieces = first if self._assignment.task_in_entries and not level else task + first
            notes = await self._map([template.on(first_pieces), *(template.on(task + segment) for segment in later)])
            before = segments.size(pieces)
            pieces = [
                await compute_on_reply(text, partial(segments.block, "notes", text, segment_room)) for text in notes
            ]
            if segments.size(pieces) <= room or segments.size(pieces) >= before or len(pieces) == 1:
                break
        return await compute_on_reply("".join(notes), partial(segments.fit_notes, notes, room))

    async def _map(self, prompts: Sequence[Prompt]) -> list[str]:
        """After a failure, requests in flight finish and are kept; those still at the gate are cancelled."""
        cache = self._work.segments
        keys = [hashlib.blake2b((prompt.system + prompt.user).encode(), digest_size=16).digest() for prompt in prompts]
        notes = {key: cache[key] for key in keys if key in cache}
        faults: list[ModelError] = []

        async def summarize_segment(key: bytes, prompt: Prompt) -> None:
            if faults:
                return
            try:
                _, text = await self._summary(prompt)
            except ModelError as fault:
                faults.append(fault)
                while self._queued:
                    self._queued.pop().cancel()
                return
            notes[key] = cache[key] = text
            if len(cache) > _MAX_CACHED_SEGMENTS:
                del cache[next(iter(cache))]
            self._deadline.relative_deadline = self._progress_timeout

        async with trio.open_nursery() as nursery:
            for key, prompt in dict(zip(keys, prompts, strict=True)).items():
                if key not in notes:
                    nursery.start_soon(summarize_segment, key, prompt)
        if faults:
            raise max(faults, key=lambda fault: isinstance(fault, EndpointFault))
        return [notes[key] for key in keys]

    async def _summary(self, prompt: Prompt) -> tuple[int, str]:
        """Its tokens and its text, after one shortening pass if it is too long. It may still be."""
        text = await self._requester.ask(prompt, self._work, self._limit, self._queued)
        tokens = await compute_on_reply(text, partial(count_and_remember, text))
        if tokens <= prompt.summary_tokens:
            return tokens, text
        template = shortening_template(self._style, prompt.summary_tokens, self._limit)
        draft = await compute_on_reply(text, partial(segments.block, "notes", text, self._limit - template.tokens))
        shorter = await self._requester.ask(template.on([draft]), self._work, self._limit, self._queued)
        return min((tokens, text), (await compute_on_reply(shorter, partial(count_and_remember, shorter)), shorter))
