"""The conversation actor: one for each live conversation, with its own nursery and one mailbox.

It serves one letter at a time and never waits for a model. A caller that must wait is parked.
"""

import contextlib
import math
from collections.abc import Awaitable, Callable
from functools import partial

import attrs
import trio

from recentd.actors.compaction import backoff
from recentd.actors.conversation import commands, queries
from recentd.actors.conversation.compression import Compression
from recentd.actors.conversation.displaced import add_displaced
from recentd.actors.conversation.job import Report
from recentd.actors.conversation.loading import VersionConflict
from recentd.actors.conversation.mailbox import Mailbox
from recentd.actors.conversation.services import Call, Services
from recentd.actors.conversation.state import ConversationState
from recentd.actors.conversation.sync import sync
from recentd.actors.runtime import clock
from recentd.actors.supervisor.scheduler import Scheduler
from recentd.protocol import replies, requests
from recentd.protocol.errors import BadRequest, Internal, RecentdError, StorageFailed, SummaryFailed, Unavailable

STORE_RETRY_SECONDS = 2.0
_MESSAGE_BYTES = 400  # what a message costs in memory beside its text
# Looking at a closed conversation does not resume its summaries.
_INSPECTIONS = (requests.History, requests.Memos, requests.Search, requests.Jobs, requests.Status, requests.Fork)


@attrs.frozen
class _Parked:
    call: Call
    request: queries.ContextRequest
    deadline: float


class Conversation:
    def __init__(self, mailbox: Mailbox, services: Services, scheduler: Scheduler, nursery: trio.Nursery) -> None:
        self._mailbox = mailbox
        self._scheduler = scheduler
        self._nursery = nursery
        self._journal = ConversationState(mailbox.name, services)
        self._compressor = Compression(self._journal, scheduler, nursery, mailbox.send.send)
        self._serving: Call | None = None
        self._parked: list[_Parked] = []
        self._alarm_at = math.inf
        self._closed = False
        mailbox.gauge = lambda: queries.gauge(self._journal, self._job_kind)

    async def run(self) -> None:
        mailbox, state = self._mailbox, self._journal
        try:
            while not self._finished:
                letter = await mailbox.inbox.receive()
                if letter is None or isinstance(letter, Report):
                    await self._attend(letter)
                else:
                    await self._serve(letter)
                    if state.loaded or mailbox.busy:
                        await self._attend(None, verified=True)
                mailbox.busy = bool(self._compressor.job or self._compressor.compacts or self._parked)
                mailbox.size = state.window.size + state.window.verbatim_shown * _MESSAGE_BYTES
        except BaseException:  # also the cancellation that a crash of its job brings
            self._fail_callers(Internal("the conversation crashed, and restarts from disk"))
            raise
        finally:
            self._scheduler.rest(mailbox.name)
            mailbox.gauge = None  # a cycle would keep the window until a full collection, which is rare
        mailbox.leave(mailbox.name)

    @property
    def _finished(self) -> bool:
        mailbox = self._mailbox
        leaving = mailbox.retiring or mailbox.stopping or self._closed or not self._journal.exists
        return leaving and not mailbox.busy and mailbox.empty

    @property
    def _job_kind(self) -> replies.JobKind | None:
        return self._compressor.job.kind if self._compressor.job else None

    async def _serve(self, call: Call) -> None:
        self._serving = call
        try:
            if self._mailbox.stopping:
                raise Unavailable("the daemon is shutting down")
            # An append is fenced by its own commit, which spares it the check.
            verify = not isinstance(call.request, requests.Append)
            result = await self._when_current(lambda: self._dispatch(call), verify=verify)
            if result is not None:
                call.answer(result)
        except RecentdError as error:
            call.fail(error)
        self._serving = None

    async def _when_current(self, act: Callable[[], Awaitable[object]], *, verify: bool) -> object:
        """Acts on the conversation as it is stored, starting over whenever another writer gets in first."""
        state = self._journal
        while True:
            try:
                if not state.loaded:
                    if trouble := await state.load():
                        self._scheduler.remember(state.head.name, trouble)
                elif verify or state.in_doubt:
                    await state.verify()
                return await act()
            except VersionConflict:
                state.loaded = False

    async def _dispatch(self, call: Call) -> object:
        """The result, or None if the caller was parked."""
        state, request = self._journal, call.request
        if not isinstance(request, _INSPECTIONS):
            state.in_use, self._closed = True, False
        match request:
            case requests.Append(displaced=list(seqs)):
                return await add_displaced(state, request, seqs, call.size)
            case requests.Turn():
                await commands.append(state, request, call.size)
                return await self._context(call, request)
            case requests.Append():
                return replies.Appended(await commands.append(state, request, call.size))
            case requests.Sync():
                await sync(state, request, call.size)
                return await self._context(call, request)
            case requests.Context():
                return await self._context(call, request)
            case requests.Compact():
                return await self._compact(call, request)
            case requests.Configure():
                policy = state.window.policy
                result = await commands.configure(state, request)
                if result.policy != policy:
                    self._scheduler.forgive(state.head)
                return result
            case requests.Pin():
                return await commands.pin(state, request)
            case requests.Unpin():
                return await commands.unpin(state, request)
            case requests.Rewind():
                return await commands.rewind(state, request)
            case requests.Fork():
                return await commands.fork(state, request)
            case requests.History():
                return await queries.history(state, request)
            case requests.Memos():
                return await queries.memos(state, request)
            case requests.Search():
                return await queries.search(state, request)
            case requests.Jobs():
                job = self._compressor.job
                return await queries.jobs(state, request, job.record() if job and job.announced else None)
            case requests.Status():
                trouble = self._scheduler.trouble(state.head.name, state.window)
                why = self._compressor.waiting_for()
                return queries.status(state, self._job_kind, why, trouble, backoff.is_dead_letter(trouble))
            case requests.Close():
                return await self._close()
            case requests.Delete():
                return await self._delete(request)
        raise AssertionError(f"{type(request).__name__} is not a conversation's to serve")

    async def _attend(self, report: Report | None, *, verified: bool = False) -> None:
        """All that follows a letter: merge a report, judge the trigger, and release whoever need wait no more."""
        state, compressor = self._journal, self._compressor

        async def advance() -> None:
            nonlocal report
            if report:
                await compressor.receive(report)
                report = None  # not again, should `judge` have to start over
            await compressor.judge()

        if self._mailbox.stopping:
            await compressor.stop(Unavailable("the daemon is shutting down"))
        elif not (self._mailbox.retiring and report is None and not self._mailbox.busy and not verified):
            if state.services.store.shared and report is None and not verified and not state.backlog:
                state.loaded = False  # another daemon's job sets that flag without a new version
            try:
                await self._when_current(advance, verify=not verified and report is None)
            except RecentdError as error:
                await compressor.stop(error)
                self._scheduler.rest(state.head.name)
                self._scheduler.defer(state.head.name, clock.now() + STORE_RETRY_SECONDS)
            if state.in_doubt:
                self._scheduler.defer(state.head.name, clock.now() + STORE_RETRY_SECONDS)
        if self._parked:
            await self._release_parked()

    async def _context(self, call: Call, request: queries.ContextRequest) -> object:
        state = self._journal
        wait = state.window.policy.wait if request.wait is None else request.wait
        if wait and self._summary_would_help:
            self._parked.append(_Parked(call, request, trio.current_time() + wait))
            return None
        return await queries.context(state, request)

    @property
    def _summary_would_help(self) -> bool:
        state, window = self._journal, self._journal.window
        if window.policy.blocking and (window.has_gap or window.fill >= window.policy.urgent):
            return True
        healthy = self._scheduler.gate.healthy or state.services.summarizer.local
        return state.fresh_gap and window.has_gap and healthy

    async def _release_parked(self) -> None:
        """A caller waits only for a live job, and only until its deadline."""
        for parked in list(self._parked):
            if self._compressor.summarising and self._summary_would_help and trio.current_time() < parked.deadline:
                continue
            try:
                context = partial(queries.context, self._journal, parked.request)
                parked.call.answer(await self._when_current(context, verify=False))
            except RecentdError as error:
                parked.call.fail(error)
            self._parked.remove(parked)
        if self._parked and (deadline := min(parked.deadline for parked in self._parked)) < self._alarm_at:
            self._alarm_at = deadline
            self._nursery.start_soon(self._ring, deadline)

    async def _ring(self, deadline: float) -> None:
        await trio.sleep_until(deadline)
        self._alarm_at = math.inf
        self._mailbox.wake()

    async def _compact(self, call: Call, request: requests.Compact) -> replies.Compacted | None:
        state = self._journal
        if request.summary is None:
            if request.covered is not None:
                raise BadRequest("`covered` goes with `summary`")
            self._compressor.compacts.append((call, request))
            return None
        await commands.take_summary(state, request.summary, request.covered)
        self._scheduler.forgive(state.head)
        await state.services.writer.snapshots.refresh([state.head.name])
        return replies.Compacted("merged")

    async def _close(self) -> replies.Done:
        state = self._journal
        await self._compressor.stop(SummaryFailed("the conversation was closed first"))
        state.in_use, self._closed = False, True
        self._scheduler.suspend(state.head.name)
        if state.backlog:
            with contextlib.suppress(StorageFailed, Unavailable):  # then its summary may be resumed, which is harmless
                await state.commit(state.window)
        if state.exists:
            await state.services.writer.snapshots.refresh([state.head.name])
        return replies.Done()

    async def _delete(self, request: requests.Delete) -> replies.Done:
        state, head = self._journal, self._journal.head
        commands.expect_last(state, request.seq)
        await self._compressor.stop(SummaryFailed("the conversation was deleted first"))
        await commands.erase(state)
        self._scheduler.forgive(head)
        self._scheduler.suspend(head.name)
        await state.services.writer.snapshots.refresh([head.name])  # in case it was written again before the commit
        return replies.Done()

    def _fail_callers(self, error: RecentdError) -> None:
        for call in (self._serving, *(parked.call for parked in self._parked)):
            if call:
                call.fail(error)
        with contextlib.suppress(Exception):  # its state may be what is broken
            self._compressor.abandon(error)
