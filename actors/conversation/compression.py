"""A conversation's side of compression: starting its one job, and merging, dropping or failing what comes of it."""

import math
from collections import deque
from collections.abc import Awaitable, Callable

import trio
from msgspec.structs import replace

from recentd.actors.compaction import backoff, plan
from recentd.actors.conversation.job import Job, Report
from recentd.actors.conversation.loading import VersionConflict
from recentd.actors.conversation.services import Call
from recentd.actors.conversation.state import ConversationState
from recentd.actors.runtime import clock
from recentd.actors.summarizer.interface import EndpointFault
from recentd.actors.supervisor.scheduler import Scheduler
from recentd.protocol.errors import RecentdError, StorageFailed, SummaryFailed, Unavailable
from recentd.protocol.replies import Compacted, EventKind, JobKind, JobOutcome
from recentd.protocol.requests import Compact
from recentd.storage.records import JobNote, Memo

LEASE_RETRY_SECONDS = 0.5
_EVENTS: dict[JobOutcome, EventKind] = {
    "merged": "job_merged", "moot": "job_moot", "failed": "job_failed", "cancelled": "job_cancelled",
}  # fmt: skip


class Compression:
    def __init__(
        self,
        state: ConversationState,
        scheduler: Scheduler,
        nursery: trio.Nursery,
        report: Callable[[Report], Awaitable[None]],
    ) -> None:
        self.job: Job | None = None
        self.compacts: deque[tuple[Call, Compact]] = deque()  # the first is being served
        self._journal = state
        self._scheduler = scheduler
        self._nursery = nursery
        self._report = report
        self._segments: dict[bytes, str] = {}  # kept for the backup of a failed job
        self._unfinished = (0, 0)  # the generation and range end of a failed `compact`
        self._successes_at_failure = math.inf  # the gate's count when the last job failed
        self._last_id = 0
        self._lease_retry_at = 0.0
        self._runs_elsewhere = False

    @property
    def summarising(self) -> bool:
        """Whether a job is live, here or, as far as is known, in another daemon; or in line for a healthy model."""
        in_line = self._scheduler.gate.healthy and self._scheduler.in_line(self._journal.head.name)
        elsewhere = self._runs_elsewhere and clock.now() < self._lease_retry_at
        return self.job is not None or elsewhere or (in_line and bool(self._journal.wanted))

    async def judge(self) -> None:
        """After every change: drops a job that no longer applies, and starts the one that is called for."""
        state, name = self._journal, self._journal.head.name
        if self.job and not self._stands(self.job):
            await self.stop_job("moot")
        elif self.job and not self.job.call and not state.window.policy.auto:
            await self.stop_job("cancelled")
        while self.compacts and not (self.job and self.job.call) and not self._lease_is_taken():
            await self._begin_compact(*self.compacts[0])
        if self.job is None and state.in_use and not self.compacts:
            await self._begin_background()
        if self.job is None:
            self._scheduler.rest(name)
        elif self._urgent:
            self.job.access.hurry()

    async def receive(self, report: Report) -> None:
        job, result = report.job, report.result
        if job is not self.job:
            return  # it was stopped first, and so is dropped whole
        if not self._stands(job):
            await self.stop_job("moot")
        elif result is None:
            self.job = None
            self._lease_retry_at, self._runs_elsewhere = clock.now() + LEASE_RETRY_SECONDS, job.runs_elsewhere
        elif isinstance(result, Exception):
            await self._fail(job, result)
        else:
            await self._merge(job, result)

    async def stop_job(self, outcome: JobOutcome) -> None:
        if job := self.job:
            await job.stop()
            self._end(job, outcome)
            if job.call and outcome == "moot":
                self.compacts.popleft()[0].answer(Compacted("moot"))

    async def stop(self, error: RecentdError) -> None:
        """Cancels the job on purpose, and tells every waiting `compact` why."""
        await self.stop_job("cancelled")
        self.abandon(error)

    def abandon(self, error: RecentdError) -> None:
        if self.job:
            self._end(self.job, "cancelled")
        while self.compacts:
            self.compacts.popleft()[0].fail(error)

    def waiting_for(self) -> str | None:
        """In words, why a wanted summary is not there yet."""
        state, gate = self._journal, self._scheduler.gate
        trouble = self._scheduler.trouble(state.head.name, state.window)
        if not (self.job or state.wanted or state.window.has_gap):
            return None
        if state.window.memo_waits and not (self.job or state.wanted) and plan.in_tool_turn(state.window):
            return "the end of the model's tool turn"
        if not gate.healthy:
            return f"the model is failing: {gate.outage.error}"
        if self.job or clock.now() < self._lease_retry_at:
            return "a job is running"
        if not state.window.policy.auto:
            return "`auto` is off, so only `compact` summarises"
        if trouble and state.in_use:
            state = "a dead letter" if backoff.is_dead_letter(trouble) else "the last job failed"
            return f"{state}, to be tried again in {max(0, trouble.retry_at - clock.now()):.0f} s: {trouble.error}"
        return "its turn at the model" if state.in_use else "the conversation's next use"

    @property
    def _urgent(self) -> bool:
        window = self._journal.window
        return window.has_gap or window.fill >= window.policy.urgent

    def _stands(self, job: Job) -> bool:
        window = self._journal.window
        return window.settings.generation == job.window.settings.generation and window.memo == job.memo

    def _lease_is_taken(self) -> bool:
        if self._lease_retry_at and clock.now() < self._lease_retry_at:
            self._scheduler.defer(self._journal.head.name, self._lease_retry_at)
            return True
        return False

    async def _begin_compact(self, call: Call, request: Compact) -> None:
        state, window = self._journal, self._journal.window
        through = plan.compact_through(window)
        if through > window.covered and plan.foldable(window, through) and window.fits:
            await self.stop_job("cancelled")
            instructions = "\n".join(filter(None, (window.policy.instructions, request.instructions)))
            self._begin("compact", through, instructions, request.detailed, call).access.hurry()
            return
        ready = window.memo is not None and (window.memo_waits or through >= window.start) and window.fits
        try:
            if ready:
                await state.commit(window, step=plan.compacted)
            if state.exists:
                await state.services.writer.snapshots.refresh([state.head.name])
            call.answer(Compacted("merged" if ready else "nothing"))
        except (StorageFailed, Unavailable) as error:
            call.fail(error)
        self.compacts.popleft()

    async def _begin_background(self) -> None:
        state, window, name = self._journal, self._journal.window, self._journal.head.name
        wanted = state.wanted
        if (through := plan.idle_through(window)) is not None and not window.has_gap:
            quiet_at = state.updated + (window.policy.idle or 0)
            if clock.now() < quiet_at:
                self._scheduler.defer(name, quiet_at)
                wanted = wanted if state.changed else None  # left so by a restart: maintenance will see to it
            elif through > window.covered:
                wanted = plan.Wanted("idle", through)
            else:
                await state.commit(window, step=plan.compacted)
                return
        generation, through = self._unfinished
        if not wanted and generation == window.settings.generation and through > window.covered:
            wanted = plan.Wanted("backup", through) if window.policy.auto and window.fits else None
        if state.services.store.shared and state.backlog and not wanted and plan.idle_through(window) is None:
            await state.commit(window)  # clears the flag of an unfinished job, which every daemon would keep polling
        if not wanted or self._lease_is_taken():
            return
        if state.services.summarizer.local and not self._scheduler.trouble(name, window):
            self._begin(wanted.kind, wanted.through, "", False)
        elif self._scheduler.admit(name, window, urgent=self._urgent):
            kind = "backup" if self._scheduler.trouble(name, window) and wanted.kind != "idle" else wanted.kind
            self._begin(kind, wanted.through, window.policy.instructions, wanted.kind == "idle")
        elif not state.backlog and state.wanted:
            await state.save(window)  # a closed conversation is in use again, and must catch up after a restart

    def _begin(self, kind: JobKind, through: int, instructions: str, detailed: bool, call: Call | None = None) -> Job:
        state = self._journal
        self._last_id = max(self._last_id + 1, int(clock.now() * 1e6))
        self.job = job = Job(
            state.services, self._scheduler.gate, state.head, state.window, kind, through, self._last_id,
            instructions, detailed, self._segments, call,
        )  # fmt: skip
        state.backlog = True  # as its record will set it
        if not state.services.store.shared:  # else once it has the lease
            job.announce()
        self._nursery.start_soon(job.run, self._report)
        return job

    async def _merge(self, job: Job, memo: Memo) -> None:
        state = self._journal
        gives_way = memo.covered < job.through and not job.call and self._scheduler.has_line
        finished = memo.covered >= job.through or gives_way
        steps = job.kind == "compact" or (job.kind == "idle" and not plan.in_tool_turn(state.window))
        at_once = memo.covered >= job.through and steps
        record = job.record("merged" if finished else "running")
        try:
            await state.commit(
                replace(state.window, memo=memo),
                step=plan.compacted if at_once else None,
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
        self._scheduler.forgive(state.head)
        if not finished:
            job.go_on(memo)
            return
        if gives_way:  # the rest of a long backlog goes to the back of the line
            await job.stop()
            job.through = memo.covered
        self._end(job, "merged")
        if job.call:
            await state.services.writer.snapshots.refresh([state.head.name])
            self.compacts.popleft()[0].answer(Compacted("merged"))

    async def _fail(self, job: Job, error: Exception) -> None:
        await job.stop()
        state = self._journal
        self._end(job, "failed", str(error))
        self._scheduler.failed(state.head, state.window, str(error), own=self._is_own_fault(job, error))
        self._successes_at_failure = self._scheduler.gate.successes
        if job.call:
            self._unfinished = (job.window.settings.generation, job.through)
            self.compacts.popleft()[0].fail(SummaryFailed(str(error)))

    def _is_own_fault(self, job: Job, error: Exception) -> bool:
        if isinstance(error, EndpointFault):
            # A request that keeps failing while others succeed is its conversation's fault after all.
            others_answered = self._scheduler.gate.successes > self._successes_at_failure
            alone = job.access.requests > 0 and not job.access.answers and others_answered
            return alone and not (error.throttled or error.lasting)
        if isinstance(error, RecentdError) and not job.access.requests:
            # The disk failed before the model was asked. That slows the retries, but is no cause for an hour's rest.
            trouble = self._scheduler.trouble(job.head.name, self._journal.window)
            return not trouble or trouble.failures < backoff.DEAD_LETTER_FAILURES - 1
        return True

    def _end(self, job: Job, outcome: JobOutcome, error: str | None = None) -> None:
        services, record = self._journal.services, job.record(outcome, error)
        self.job = None
        job.announce()
        self._scheduler.rest(job.head.name)
        if outcome != "merged":  # that record is committed with its memo
            services.writer.note(("job", job.head.id, job.id), JobNote(job.head.id, record))
        services.monitor.usage.add(job.work.usage)
        services.monitor.counters[f"jobs_{outcome}"] += 1
        details = {"error": error} if error else {}
        services.monitor.publish(_EVENTS[outcome], job.head.name, kind=job.kind, range=record.range, **details)
