"""A conversation's side of compression: starting its one job, and merging, dropping or failing what comes of it.

`compaction/job_states.py` has the states that the job moves through.
"""

import math
from collections import deque
from collections.abc import Awaitable, Callable

import attrs
import trio
from msgspec.structs import replace

from recentd.actors.compaction import plan
from recentd.actors.compaction.backoff import DEAD_LETTER_FAILURES, is_dead_letter
from recentd.actors.compaction.job_states import JobEvent, JobState, next_state, summary_is_coming, waits_for_lease
from recentd.actors.conversation.job import Job, Report
from recentd.actors.conversation.loading import VersionConflict
from recentd.actors.conversation.memos import with_memo_in_opening
from recentd.actors.conversation.services import Services
from recentd.actors.conversation.state import ConversationState
from recentd.actors.llm.errors import EndpointFault
from recentd.actors.runtime import clock
from recentd.actors.runtime.calls import Call
from recentd.actors.supervisor.scheduler import Scheduler
from recentd.protocol.errors import RecentdError, StorageFailed, SummaryFailed, Unavailable
from recentd.protocol.replies import Compacted, EventKind, JobKind, JobOutcome, JobRecord
from recentd.protocol.requests import Compact
from recentd.storage.changes import JobNote, Lease
from recentd.storage.records import ConversationBackoff, Memo

LEASE_RETRY_SECONDS = 0.5
_LEASE_EVENTS = {
    Lease.GRANTED: JobEvent.LEASE_GRANTED,
    Lease.HELD: JobEvent.LEASE_HELD,
    Lease.ORPHANED: JobEvent.LEASE_ORPHANED,
}
_ENDINGS: dict[JobEvent, tuple[JobOutcome, EventKind]] = {
    JobEvent.MERGED: ("merged", "job_merged"),
    JobEvent.MOOT: ("moot", "job_moot"),
    JobEvent.FAILED: ("failed", "job_failed"),
    JobEvent.CANCELLED: ("cancelled", "job_cancelled"),
}


@attrs.frozen
class CompressionStatus:
    job: JobKind | None
    waiting_for: str | None  # in words, why a wanted summary is not there yet
    backoff: ConversationBackoff | None


class Compression:
    def __init__(
        self,
        state: ConversationState,
        services: Services,
        scheduler: Scheduler,
        nursery: trio.Nursery,
        report: Callable[[Report], Awaitable[None]],
    ) -> None:
        self._name = state.head.name
        self._state = state
        self._services = services
        self._scheduler = scheduler
        self._nursery = nursery
        self._report = report
        self._job_state = JobState.IDLE
        self._job: Job | None = None  # while it is CLAIMING or RUNNING
        self._lease_retry_at = 0.0  # while it waits for the lease
        self._compacts: deque[tuple[Call, Compact]] = deque()  # the first is being served
        self._last_id = 0
        # What a failed job leaves to the next.
        self._segments: dict[bytes, str] = {}
        self._unfinished_compact = (0, 0)  # its generation, and the end of its range
        self._successes_at_failure = math.inf  # the gate's count

    @property
    def busy(self) -> bool:
        return bool(self._job or self._compacts)

    @property
    def job_kind(self) -> JobKind | None:
        return self._job.kind if self._job else None

    @property
    def summary_is_coming(self) -> bool:
        return summary_is_coming(self._job_state, model_healthy=self._scheduler.gate.healthy)

    def running_job(self) -> JobRecord | None:
        return self._job.record() if self._job and self._job_state is JobState.RUNNING else None

    def status(self) -> CompressionStatus:
        return CompressionStatus(self.job_kind, self._waiting_for(), self._backoff)

    def queue_compact(self, call: Call, request: Compact) -> None:
        self._compacts.append((call, request))

    def forget_partial_summaries(self) -> None:
        self._segments = {}  # a new one, since a job that is still running writes to the old

    async def start_or_cancel_job(self) -> None:
        """After every change: drops a job that no longer applies, and starts the one that is called for."""
        if job := self._job:
            if not self._applies(job):
                await self._stop_job(JobEvent.MOOT)
            elif not job.call and not self._state.window.policy.auto:
                await self._stop_job(JobEvent.CANCELLED)
        elif waits_for_lease(self._job_state):
            if clock.now() < self._lease_retry_at:
                self._scheduler.release_slot(self._name)
                self._scheduler.wake_at(self._name, self._lease_retry_at)
                return
            self._move(JobEvent.LEASE_RETRY_DUE)
        while self._compacts and not (self._job and self._job.call):
            await self._start_compact(*self._compacts[0])
        if self._job is None:
            await self._start_background_job()
        if self._job is None:
            self._scheduler.release_slot(self._name)
        elif self._urgent:
            self._job.access.prioritize()

    async def take_report(self, report: Report) -> None:
        job, result = report.job, report.result
        if job is not self._job:
            return  # it was stopped first, and so is dropped whole
        if not self._applies(job):
            await self._stop_job(JobEvent.MOOT)
        elif isinstance(result, Lease):
            self._take_lease(job, result)
        elif isinstance(result, Exception):
            await self._fail(job, result)
        else:
            await self._merge(job, result)

    async def stop(self, error: RecentdError) -> None:
        """Cancels the job on purpose, and tells every waiting `compact` why."""
        await self._stop_job(JobEvent.CANCELLED)
        self.abandon(error)

    def abandon(self, error: RecentdError) -> None:
        """Like `stop`, but does not wait for the job's task."""
        if self._job:
            self._end(self._job, JobEvent.CANCELLED)
        elif waits_for_lease(self._job_state):
            self._move(JobEvent.LEASE_RETRY_DUE)
        self._move(JobEvent.NOT_WANTED)
        while self._compacts:
            self._compacts.popleft()[0].fail(error)

    def _move(self, event: JobEvent) -> None:
        self._job_state = next_state(self._job_state, event)

    @property
    def _backoff(self) -> ConversationBackoff | None:
        return self._scheduler.backoff(self._name, self._state.window)

    @property
    def _urgent(self) -> bool:
        window = self._state.window
        return window.has_gap or window.fill >= window.policy.urgent

    def _applies(self, job: Job) -> bool:
        window = self._state.window
        return window.settings.generation == job.window.settings.generation and window.memo == job.memo

    def _waiting_for(self) -> str | None:
        state, window, gate = self._state, self._state.window, self._scheduler.gate
        if not (self._job or state.wanted):
            if not window.has_gap:
                return "more room: the budget is too small for the whole summary" if window.layout.squeezed else None
            if window.has_newer_memo and plan.in_tool_turn(window):
                return "the end of the model's tool turn"
        if not gate.healthy:
            return f"the model is failing: {gate.breaker().error}"
        if self._job or waits_for_lease(self._job_state):
            return "a job is running"
        if not window.policy.auto:
            return "`auto` is off, so only `compact` summarises"
        if not state.in_use:
            return "the conversation's next use"
        if backoff := self._backoff:
            cause = "a dead letter" if is_dead_letter(backoff) else "the last job failed"
            return f"{cause}, to be tried again in {max(0, backoff.retry_at - clock.now()):.0f} s: {backoff.error}"
        return "its turn at the model"

    # Starting.

    async def _start_compact(self, call: Call, request: Compact) -> None:
        state, window = self._state, self._state.window
        if request.redo:
            through = window.memo.covered if window.memo else 0
            needs_model = through > len(window.system)
        else:
            through = plan.compact_through(window)
            needs_model = through > window.covered and plan.has_more_than_task(window, through)
        if needs_model and window.fits:
            await self._stop_job(JobEvent.CANCELLED)
            instructions = "\n".join(filter(None, (window.policy.instructions, request.instructions)))
            self._start("compact", through, instructions, request.detailed, call, request.redo).access.prioritize()
            return
        ready = window.memo is not None and (window.has_newer_memo or through >= window.start) and window.fits
        ready &= not request.redo
        try:
            if ready:
                await state.commit(window, step=plan.compacted)
            await state.write_file()
            call.answer(Compacted("merged" if ready else "nothing"))
        except (StorageFailed, Unavailable) as error:
            call.fail(error)
        self._compacts.popleft()

    async def _start_background_job(self) -> None:
        state = self._state
        wanted = await self._wanted_job() if state.in_use else None
        if wanted is None:
            self._move(JobEvent.NOT_WANTED)
            return
        window, backoff = state.window, self._backoff
        if self._services.summarizer.local and not backoff:
            self._start(wanted.kind, wanted.through, "", detailed=False)
        elif (event := self._scheduler.request_slot(self._name, window, urgent=self._urgent)) is JobEvent.START:
            kind = "backup" if backoff and wanted.kind != "idle" else wanted.kind
            self._start(kind, wanted.through, window.policy.instructions, detailed=wanted.kind == "idle")
        else:
            self._move(event)
            if state.wanted and not state.backlog:
                await state.save(window)  # a closed conversation is in use again, and must catch up after a restart

    async def _wanted_job(self) -> plan.JobPlan | None:
        """What the window, idle maintenance or a failed `compact` calls for. Work that needs no model is done here."""
        state, window, wanted = self._state, self._state.window, self._state.wanted
        if (idle_through := plan.idle_through(window)) is not None and not window.has_gap:
            quiet_at = state.updated + (window.policy.idle or 0)
            if clock.now() < quiet_at:
                self._scheduler.wake_at(self._name, quiet_at)
                wanted = wanted if state.changed else None  # left so by a restart: maintenance will see to it
            elif idle_through > window.covered:
                wanted = plan.JobPlan("idle", idle_through)
            else:
                await state.commit(window, step=plan.compacted)
                return None
        generation, through = self._unfinished_compact
        if not wanted and generation == window.settings.generation and through > window.covered:
            wanted = plan.JobPlan("backup", through) if window.policy.auto and window.fits else None
        if state.backlog and not wanted and idle_through is None:
            await state.commit(window)  # clears the flag that an unfinished job left
        return wanted

    def _start(
        self,
        kind: JobKind,
        through: int,
        instructions: str,
        detailed: bool,
        call: Call | None = None,
        redo: bool = False,
    ) -> Job:
        state = self._state
        self._move(JobEvent.START)
        self._last_id = max(self._last_id + 1, int(clock.now() * 1e6))
        self._job = job = Job(
            self._services, self._scheduler.gate, state.head, state.window, kind, through, self._last_id,
            instructions, detailed, self._segments, call, redo,
        )  # fmt: skip
        state.note_job_started()
        self._services.monitor.running_jobs += 1
        self._nursery.start_soon(job.run, self._report)
        return job

    def _take_lease(self, job: Job, lease: Lease) -> None:
        self._move(_LEASE_EVENTS[lease])
        if lease is Lease.GRANTED:
            self._announce_start(job)
        else:
            self._job, self._lease_retry_at = None, clock.now() + LEASE_RETRY_SECONDS
            self._services.monitor.running_jobs -= 1

    def _announce_start(self, job: Job) -> None:
        self._services.monitor.counters["jobs_started"] += 1
        self._services.monitor.publish("job_started", self._name, kind=job.kind, range=job.record().range)

    # Ending.

    async def _merge(self, job: Job, memo: Memo) -> None:
        state = self._state
        complete = memo.covered >= job.through
        # The rest of a long backlog goes to the back of the queue, if other conversations are in it.
        gives_way = not complete and not job.call and self._scheduler.has_queue
        steps_now = complete and (job.kind == "compact" or (job.kind == "idle" and not plan.in_tool_turn(state.window)))
        record = job.record("merged" if complete or gives_way else "running")
        try:
            await state.commit(
                replace(state.window, memo=memo),
                step=with_memo_in_opening if job.redo else plan.compacted if steps_now else None,
                memo=memo,
                job=replace(record, range=(record.range[0], memo.covered)) if gives_way else record,
            )
        except VersionConflict:
            raise
        except Exception as error:  # a crash here would be restarted into the same paid request, over and over
            await self._fail(job, error if isinstance(error, RecentdError) else job.crashed("merging", error))
            return
        self._segments.clear()
        self._successes_at_failure = math.inf
        self._scheduler.clear_failures(state.head)
        if not (complete or gives_way):
            self._move(JobEvent.BATCH_MERGED)
            job.continue_from(memo)
            return
        if gives_way:
            await job.stop_at(memo.covered)
        self._end(job, JobEvent.MERGED)
        if job.call:
            await state.write_file()
            self._compacts.popleft()[0].answer(Compacted("merged"))

    async def _fail(self, job: Job, error: Exception) -> None:
        await job.stop()
        self._end(job, JobEvent.FAILED, str(error))
        self._scheduler.note_failure(
            self._state.head, self._state.window, str(error), own=self._is_own_fault(job, error)
        )
        self._successes_at_failure = self._scheduler.gate.successes
        if job.call:
            self._unfinished_compact = (job.window.settings.generation, job.through)
            self._compacts.popleft()[0].fail(SummaryFailed(str(error)))

    def _is_own_fault(self, job: Job, error: Exception) -> bool:
        if isinstance(error, EndpointFault):
            # A request that keeps failing while others succeed is its conversation's fault after all.
            others_answered = self._scheduler.gate.successes > self._successes_at_failure
            alone = job.access.requests > 0 and not job.access.answers and others_answered
            return alone and not (error.throttled or error.lasting)
        if isinstance(error, RecentdError) and not job.access.requests:
            # The disk failed before the model was asked. That slows the retries, but never makes a dead letter.
            backoff = self._backoff
            return not backoff or backoff.failures < DEAD_LETTER_FAILURES - 1
        return True

    async def _stop_job(self, event: JobEvent) -> None:
        if job := self._job:
            await job.stop()
            self._end(job, event)
            if job.call and event is JobEvent.MOOT:
                self._compacts.popleft()[0].answer(Compacted("moot"))

    def _end(self, job: Job, event: JobEvent, error: str | None = None) -> None:
        outcome, kind = _ENDINGS[event]
        monitor, record = self._services.monitor, job.record(outcome, error)
        if self._job_state is JobState.CLAIMING:
            self._announce_start(job)  # watchers see a start for every end
        self._move(event)
        self._job = None
        self._scheduler.release_slot(self._name)
        if event is not JobEvent.MERGED:  # that record is committed with its memo
            self._services.writer.note(("job", job.head.id, job.id), JobNote(job.head.id, record))
        monitor.running_jobs -= 1
        self._state.note_summary(job.work.usage)
        monitor.counters[f"jobs_{outcome}"] += 1
        details = {"error": error} if error else {}
        monitor.publish(kind, self._name, kind=job.kind, range=record.range, **details)
