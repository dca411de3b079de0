"""A compression job: a child task of its conversation that works on a snapshot and reports through the mailbox."""

from collections.abc import Awaitable, Callable
from functools import partial

import attrs
import trio
from msgspec.structs import replace

from recentd.actors.compaction.rounds import items_of
from recentd.actors.compaction.window import Window
from recentd.actors.conversation.services import Services
from recentd.actors.llm.errors import InputFault, ModelError
from recentd.actors.runtime import clock, threads
from recentd.actors.runtime.calls import Call
from recentd.actors.runtime.events import log
from recentd.actors.summarizer.interface import JobProgress, SummaryInput
from recentd.actors.summarizer.segments import shown_bytes
from recentd.actors.supervisor.gate import Gate, GateAccess
from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.protocol.limits import MIB
from recentd.protocol.messages.abridging import read_ends
from recentd.protocol.messages.unfolding import unfolded
from recentd.protocol.replies import JobKind, JobOutcome, JobRecord
from recentd.storage.changes import JobNote, Lease
from recentd.storage.records import Entry, Head, Memo

AGEING_SECONDS = 3_600.0
_BYTES_PER_TOKEN = 4
_BATCH_BYTES = 4 * MIB  # of stored messages, held by one job
_PAGE_BYTES = MIB // 4


@attrs.frozen
class Report:
    """From a job: first whether it got the lease; then each memo, or why it failed."""

    job: "Job"
    result: Lease | Memo | Exception


@attrs.define(eq=False)
class Job:
    _services: Services
    _gate: Gate
    head: Head
    window: Window  # the snapshot
    kind: JobKind
    through: int
    id: int
    instructions: str
    detailed: bool
    segments: dict[bytes, str]
    call: Call | None = None  # the `compact` that waits for it
    redo: bool = False  # it starts from the first message again, and replaces the memo only at its end

    memo: Memo | None = attrs.field(init=False)  # what it builds on: the snapshot's, then its own last
    work: JobProgress = attrs.field(init=False)
    access: GateAccess = attrs.field(init=False)
    _started: str = attrs.field(factory=clock.stamp, init=False)
    _began: float = attrs.field(factory=trio.current_time, init=False)
    _merged: trio.Event = attrs.field(factory=trio.Event, init=False)
    _scope: trio.CancelScope = attrs.field(factory=trio.CancelScope, init=False)
    _done: trio.Event = attrs.field(factory=trio.Event, init=False)

    def __attrs_post_init__(self) -> None:
        self.memo = self.window.memo
        self.access = GateAccess(self._gate, self.head.name, explicit=self.call is not None)
        self.work = JobProgress(self.access.slot, segments=self.segments)

    def record(self, outcome: JobOutcome = "running", error: str | None = None) -> JobRecord:
        span = (self._next_after(None if self.redo else self.window.memo), self.through)
        duration = round(trio.current_time() - self._began, 3)
        usage = replace(self.work.usage)
        attempts, requests = self.work.attempts, self.access.requests
        return JobRecord(self.id, self.kind, span, self._started, outcome, attempts, duration, usage, error, requests)

    def crashed(self, what: str, error: Exception) -> InputFault:
        """Logs a bug, and gives it as a failure of this job. Its message may quote the conversation, so is left out."""
        log.error("%s crashed", what, exc_info=error, extra={"fields": {"conversation": self.head.name}})
        return InputFault(f"{what} crashed with {type(error).__name__}")

    def continue_from(self, memo: Memo) -> None:
        self.memo = memo
        self._merged.set()

    async def stop(self) -> None:
        """Drops any request at once, and joins the task."""
        self._scope.cancel()
        await self._done.wait()

    async def stop_at(self, seq: int) -> None:
        """Ends a job that has covered only a part of its range."""
        await self.stop()
        self.through = seq

    async def run(self, report: Callable[[Report], Awaitable[None]]) -> None:
        try:
            with self._scope:
                await report(Report(self, await self._outcome(report)))
        finally:
            self._done.set()

    async def _outcome(self, report: Callable[[Report], Awaitable[None]]) -> Lease | Memo | Exception:
        try:
            lease = await self._claim()
        except (StorageFailed, Unavailable) as error:
            return error
        if lease is not Lease.GRANTED:
            return lease
        await report(Report(self, lease))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._services.sharing.keep_lease, self._claim)
            result = await self._summarise(report)
            nursery.cancel_scope.cancel()
        return result

    async def _summarise(self, report: Callable[[Report], Awaitable[None]]) -> Memo | Exception:
        """Batch by batch, each committed before the next, so that progress survives a restart."""
        try:
            memo = await self._next_memo(await self._imported_memo() if self.redo else self.memo)
            while memo.covered < self.through:
                if not self.redo:
                    self._merged = trio.Event()
                    await report(Report(self, memo))
                    await self._merged.wait()
                memo = await self._next_memo(memo)
        except (ModelError, StorageFailed, Unavailable) as error:
            return error
        except Exception as error:
            return self.crashed("the summariser", error)
        return memo

    async def _imported_memo(self) -> Memo | None:
        """A memo from before the first message, which no message can replace."""
        return await threads.read(partial(self._services.store.memo, self.head.id, len(self.window.system)))

    async def _next_memo(self, previous: Memo | None) -> Memo:
        window, now = self.window, clock.now()
        entries = await self._batch(self._next_after(previous))
        ageing = previous is not None and now - previous.aged >= AGEING_SECONDS
        task_seq = window.settings.first_user if window.policy.keep_first_user else 0
        assignment = SummaryInput(
            memo=previous.text if previous else "",
            task=await self._task(task_seq) if 0 < task_seq <= entries[-1].seq else "",
            task_in_entries=task_seq >= entries[0].seq,
            entries=entries,
            max_tokens=window.summary_tokens,
            now=clock.stamp(),
            instructions=self.instructions,
            detailed=self.detailed,
            ageing=ageing,
        )
        text = await self._services.summarizer.summarize(assignment, self.work)
        return Memo(entries[-1].seq, text, previous.aged if previous and not ageing else now)

    async def _task(self, seq: int) -> str:
        """The first user message as sent: a clipped one may hold half a secret, which would not be recognised."""
        window = self.window
        if (excerpt := window.layout.task) and excerpt.whole:
            return excerpt.text
        if (item := window.verbatim(seq)) and not window.layout.clips:
            found = [item.entry]
        else:
            found = await threads.read(partial(self._services.store.entries, self.head.id, seq, seq, max_bytes=0))
        if not found:
            return ""
        packed, end_chars = found[0].message, self._services.summarizer.batch_tokens
        return await threads.compute(len(packed), lambda: unfolded(read_ends(packed, end_chars)).text)

    async def _batch(self, first: int) -> list[Entry]:
        window, most = self.window, self._services.summarizer.batch_tokens * _BYTES_PER_TOKEN
        if first >= window.start and not window.layout.clips and window.verbatim_bytes <= most:
            return [item.entry for item in items_of(window.groups) if first <= item.entry.seq <= self.through]
        if not (entries := await threads.read(partial(self._stored_batch, first, most))):
            raise InputFault("the messages to summarise are gone")
        return entries

    def _stored_batch(self, first: int, most: int) -> list[Entry]:
        """Measured by what a summariser reads. By stored size, a batch of long tool results would be one request."""
        entries: list[Entry] = []
        held = 0
        while page := self._services.store.entries(
            self.head.id, first + len(entries), self.through, max_bytes=_PAGE_BYTES
        ):
            for entry in page:
                most -= shown_bytes(entry)
                held += len(entry.message)
                if entries and (most < 0 or held > _BATCH_BYTES):
                    return entries
                entries.append(entry)
        return entries

    def _next_after(self, memo: Memo | None) -> int:
        return max(memo.covered if memo else 0, len(self.window.system)) + 1

    async def _claim(self) -> Lease:
        """Stores the job's record, which also takes or renews the lease."""
        return await self._services.writer.commit(JobNote(self.head.id, self.record(), self.redo))
