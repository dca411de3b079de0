"""The conversation actor: one for each live conversation, with its own nursery and one mailbox.

It takes one item from the mailbox at a time, and never waits for a model. A caller that must wait is parked.
"""

import contextlib
from functools import partial
from typing import cast

import trio

from recentd.actors.conversation import commands, fit, queries
from recentd.actors.conversation.compression import Compression
from recentd.actors.conversation.job import Report
from recentd.actors.conversation.mailbox import Mailbox, Signal
from recentd.actors.conversation.memos import present_memo, take_summary
from recentd.actors.conversation.parked import ParkedCalls
from recentd.actors.conversation.past import context_at
from recentd.actors.conversation.prompt import replace_system
from recentd.actors.conversation.redact import redact, take_hashes
from recentd.actors.conversation.services import Services
from recentd.actors.conversation.state import ConversationState
from recentd.actors.conversation.sync import sync
from recentd.actors.runtime import clock
from recentd.actors.runtime.calls import Call
from recentd.actors.supervisor.scheduler import Scheduler
from recentd.protocol import replies, requests
from recentd.protocol.errors import BadRequest, Internal, RecentdError, SummaryFailed, Unavailable
from recentd.protocol.gateway import Fit

STORE_RETRY_SECONDS = 2.0
_MESSAGE_BYTES = 400  # what a message costs in memory beside its text


class Conversation:
    def __init__(self, mailbox: Mailbox, services: Services, scheduler: Scheduler, nursery: trio.Nursery) -> None:
        self._name = mailbox.name
        self._mailbox = mailbox
        self._services = services
        self._scheduler = scheduler
        self._state = ConversationState(self._name, services, partial(scheduler.restore_backoff, self._name))
        self._compression = Compression(self._state, services, scheduler, nursery, mailbox.send.send)
        self._parked = ParkedCalls(nursery, partial(mailbox.signal, Signal.WAKE))
        self._serving: list[Call] = []
        self._closed = False
        mailbox.gauge = self._gauge

    async def run(self) -> None:
        mailbox, state = self._mailbox, self._state
        try:
            while not self._finished:
                mail = await mailbox.receive()
                if isinstance(mail, Call):
                    if mail.answered:
                        continue  # it shared the commit of an earlier append
                    behind = mailbox.appends_behind(mail)
                    if not (behind and await self._serve_together([mail, *behind])):
                        await self._serve(mail)
                    if state.loaded or mailbox.busy:
                        await self._advance()
                elif isinstance(mail, Report):
                    await self._advance(mail)
                elif mail is Signal.WAKE:
                    state.expect_backlog()
                    await self._advance(verify=True)
                mailbox.busy = self._compression.busy or bool(self._parked)
                mailbox.note_size(state.window.size + state.window.verbatim_shown * _MESSAGE_BYTES)
        except BaseException:  # also the cancellation that a crash of its job brings
            self._fail_callers(Internal("the conversation crashed, and restarts from disk"))
            raise
        finally:
            self._scheduler.release_slot(self._name)
            mailbox.gauge = None  # a cycle would keep the window until a full collection, which is rare
        mailbox.leave(self._name)

    @property
    def _finished(self) -> bool:
        mailbox = self._mailbox
        leaving = mailbox.retiring or mailbox.stopping or self._closed or not self._state.exists
        return leaving and not mailbox.busy and mailbox.empty

    async def _serve(self, call: Call) -> None:
        self._serving = [call]
        try:
            if self._mailbox.stopping:
                raise Unavailable("the daemon is shutting down")
            # An append's own commit checks the version.
            verify = not isinstance(call.request, requests.Append)
            result = await self._state.on_current_version(partial(self._dispatch, call), verify=verify)
            if result is not None:
                call.answer(result)
        except RecentdError as error:
            call.fail(error)
        self._serving = []

    async def _serve_together(self, calls: list[Call]) -> bool:
        """Pipelined appends, of which all but the first are still in the mailbox. False if none was served."""
        if self._mailbox.stopping:
            return False
        appends, size = [cast(requests.Append, call.request) for call in calls], sum(call.size for call in calls)

        async def append() -> list[int] | None:
            self._resume()
            return await commands.append_together(self._state, appends, size)

        self._serving = calls
        try:
            for call, seq in zip(calls, await self._state.on_current_version(append, verify=False) or (), strict=False):
                call.answer(replies.Appended(seq))
        except RecentdError as error:
            for call in calls:
                call.fail(error)
        self._serving = []
        return calls[0].answered

    def _resume(self) -> None:
        self._state.resume()
        self._closed = False

    async def _dispatch(self, call: Call) -> object:
        """The result, or None if the caller will be answered later. Each op has its line here."""
        state, services, request = self._state, self._services, call.request
        if not isinstance(request, requests.INSPECTIONS):
            self._resume()
        match request:
            case requests.Append(displaced=list(seqs)):
                return await commands.add_displaced(state, request, seqs, call.size)
            case requests.Turn():
                await commands.append(state, request, call.size)
                return await self._context_or_park(call, request)
            case requests.Append():
                return replies.Appended(await commands.append(state, request, call.size))
            case Fit():
                early = await fit.store_history(
                    state, services.store, services.indexer, services.default_policy, request
                )
                return early or await self._context_or_park(call, request)
            case requests.Context(at=int(at)):
                return await self._context_at(request, at)
            case requests.Sync():
                await sync(state, services.store, request, call.size)
                return await self._context_or_park(call, request)
            case requests.Context():
                return await self._context_or_park(call, request)
            case requests.Compact():
                return await self._compact(call, request)
            case requests.Configure():
                return await self._configure(request)
            case requests.System():
                return await replace_system(state, request, call.size)
            case requests.Redact():
                return await self._redact(request)
            case requests.Pin():
                return await commands.pin(state, request)
            case requests.Unpin():
                return await commands.unpin(state, request)
            case requests.Rewind():
                return await commands.rewind(state, request)
            case requests.Fork():
                return await commands.fork(state, services.writer, services.indexer, request)
            case requests.History():
                return await queries.history(state, services.store, request)
            case requests.Memos():
                return await queries.memos(state, services.store, request)
            case requests.Search():
                return await queries.search(state, services.indexer, request)
            case requests.Jobs():
                return await queries.jobs(state, services.store, request, self._compression.running_job())
            case requests.Status():
                return queries.status(state, self._compression.status())
            case requests.Close():
                return await self._close()
            case requests.Delete():
                return await self._delete(request)
        raise AssertionError(f"{type(request).__name__} is not a conversation's to serve")

    async def _advance(self, report: Report | None = None, *, verify: bool = False) -> None:
        """Takes a job's report, starts or cancels the job, and answers the parked callers who need wait no longer."""
        state, compression = self._state, self._compression
        if self._mailbox.stopping:
            await compression.stop(Unavailable("the daemon is shutting down"))
        else:
            try:
                if report:
                    await state.on_current_version(partial(compression.take_report, report), verify=False)
                await state.on_current_version(compression.start_or_cancel_job, verify=verify)
            except RecentdError as error:
                await compression.stop(error)
                self._scheduler.release_slot(self._name)
                self._scheduler.wake_at(self._name, clock.now() + STORE_RETRY_SECONDS)
            if state.in_doubt:
                self._scheduler.wake_at(self._name, clock.now() + STORE_RETRY_SECONDS)
        if self._parked:
            await self._parked.release(
                lambda: compression.summary_is_coming and self._summary_would_help,
                lambda request: state.on_current_version(partial(self._context, request), verify=False),
            )

    async def _context_or_park(self, call: Call, request: queries.ContextRequest) -> object:
        wait = self._state.window.policy.wait if request.wait is None else request.wait
        if wait and self._summary_would_help:
            self._parked.add(call, request, wait)
            return None
        return await self._context(request)

    async def _context(self, request: queries.ContextRequest) -> object:
        if isinstance(request, Fit):
            return await fit.context(self._state, self._services.store, self._services.indexer, request)
        return await queries.context(self._state, self._services.indexer, request)

    async def _context_at(self, request: requests.Context, at: int) -> object:
        if isinstance(request, requests.Sync) or request.query or request.cursor:
            raise BadRequest("`at` goes only with `context`, and not with `query` or `cursor`")
        state, services = self._state, self._services
        return await context_at(
            services.store, state.head, state.window, state.tally, at, local=services.summarizer.local
        )

    async def _redact(self, request: requests.Redact) -> replies.Redacted:
        if request.hashes:
            return await take_hashes(self._state, request)
        result = await redact(self._state, self._services.store, self._services.default_policy, request.text)
        self._compression.forget_partial_summaries()
        return result

    @property
    def _summary_would_help(self) -> bool:
        window = self._state.window
        if window.policy.blocking and (window.has_gap or window.fill >= window.policy.urgent):
            return True
        return self._state.has_new_gap and (self._scheduler.gate.healthy or self._services.summarizer.local)

    async def _configure(self, request: requests.Configure) -> replies.Configured:
        before = self._state.window.policy
        result = await commands.configure(self._state, self._services.default_policy, request)
        if result.policy != before:
            self._scheduler.clear_failures(self._state.head)
        return result

    async def _compact(self, call: Call, request: requests.Compact) -> replies.Compacted | None:
        if request.summary is None:
            if request.covered is not None:
                raise BadRequest("`covered` goes with `summary`")
            if request.redo:
                present_memo(self._state.window)
            self._compression.queue_compact(call, request)
            return None
        await take_summary(self._state, request.summary, request.covered, redo=request.redo)
        self._scheduler.clear_failures(self._state.head)
        await self._state.write_file()
        return replies.Compacted("merged")

    async def _close(self) -> replies.Done:
        await self._compression.stop(SummaryFailed("the conversation was closed first"))
        self._closed = True
        self._scheduler.dequeue(self._name)
        await self._state.suspend()
        await self._state.write_file()
        return replies.Done()

    async def _delete(self, request: requests.Delete) -> replies.Done:
        head = self._state.head
        commands.expect_last(self._state, request.seq)
        await self._compression.stop(SummaryFailed("the conversation was deleted first"))
        await self._state.erase()
        self._scheduler.clear_failures(head)
        self._scheduler.dequeue(self._name)
        return replies.Done()

    def _gauge(self) -> replies.Gauge:
        return queries.gauge(self._state, self._compression.job_kind)

    def _fail_callers(self, error: RecentdError) -> None:
        for call in self._serving:
            call.fail(error)
        self._parked.fail_all(error)
        with contextlib.suppress(Exception):  # its state may be what is broken
            self._compression.abandon(error)
