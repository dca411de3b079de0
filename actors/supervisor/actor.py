"""The supervisor: starts, restarts and retires conversations. It never awaits one.

Its backoff state is in `scheduler`, and the LLM request_slots and the breaker are in `gate`.
"""

import gc
import itertools
from collections import OrderedDict, deque

import trio

from recentd.actors.conversation.actor import Conversation
from recentd.actors.conversation.mailbox import Mailbox, Signal
from recentd.actors.conversation.services import Services
from recentd.actors.runtime import clock, threads
from recentd.actors.runtime.calls import Call
from recentd.actors.runtime.events import log
from recentd.actors.supervisor.scheduler import Scheduler
from recentd.protocol.errors import Internal, StorageFailed, Unavailable
from recentd.protocol.limits import MIB
from recentd.protocol.replies import Gauge
from recentd.storage.records import BreakerState

IDLE_SECONDS = 300.0
MAX_LIVE_BYTES = 96 * MIB
ACTOR_BYTES = 20_000  # what a live conversation costs beside its window
MAX_RESTARTS, RESTART_SECONDS = 5, 60.0
BACKLOG_POLL_SECONDS = 5.0
_SWEEP_SECONDS = 5.0
_STARTS_PER_SWEEP = 8
_STARTS_PER_FULL_COLLECTION = 16_384 * _STARTS_PER_SWEEP


class Supervisor:
    def __init__(self, services: Services, request_slots: int, breaker: BreakerState) -> None:
        self.scheduler = Scheduler(
            services.writer, services.monitor, request_slots, breaker, wake=self._wake, breaker_opened=self._wake_busy
        )
        self.live: OrderedDict[str, Mailbox] = OrderedDict()  # least recently used first
        self.indexer = services.indexer
        self._services = services
        self._crashes: dict[str, deque[float]] = {}
        self._starts = 0
        self._window_bytes = 0
        self._stopping = False
        self._conversations: trio.Nursery
        self._background = trio.CancelScope()
        self._stopped = trio.Event()

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._conversations:
            task_status.started()
            with self._background:
                async with trio.open_nursery() as background:
                    background.start_soon(self.scheduler.run)
                    background.start_soon(self._find_backlog)
                    background.start_soon(self._services.indexer.run)
                    background.start_soon(self._services.sharing.maintain_files)
                    while True:
                        await trio.sleep(_SWEEP_SECONDS)
                        self._retire_unneeded()
                        self._forget_old_crashes()
        self._stopped.set()

    async def stop(self) -> None:
        """Each conversation finishes the request in hand, drops its job and exits."""
        self._stopping = True
        self._background.cancel()
        for mailbox in self.live.values():
            mailbox.stopping = True
            mailbox.signal(Signal.WAKE)
        await self._stopped.wait()

    def try_deliver(self, name: str, call: Call) -> bool:
        """False if the conversation's mailbox is full."""
        if self._stopping:
            call.fail(Unavailable("the daemon is shutting down"))
            return True
        try:
            self._mailbox(name).send.send_nowait(call)
        except trio.WouldBlock:
            return False
        return True

    async def deliver(self, name: str, call: Call) -> None:
        """Waits only if the conversation's mailbox is full."""
        if not self.try_deliver(name, call):
            await self.live[name].send.send(call)

    def gauges(self, most: int) -> list[Gauge]:
        recent = itertools.islice(reversed(self.live.values()), most)
        return [gauge for mailbox in recent if mailbox.gauge and (gauge := mailbox.gauge()).seq]

    def _mailbox(self, name: str) -> Mailbox:
        mailbox = self.live.get(name)
        if mailbox is None:
            self._starts += 1
            if self._starts % _STARTS_PER_SWEEP == 0:
                self._retire_unneeded()
                # Python collects when objects grow in number. While windows only replace each other that is rare, and
                # it then walks all of them in one long pause.
                gc.collect(1 if self._starts % _STARTS_PER_FULL_COLLECTION else 2)
            mailbox = self.live[name] = Mailbox(name, self._remove, self._add_window_bytes)
            self._conversations.start_soon(self._supervise, mailbox)
        self.live.move_to_end(name)
        mailbox.used_at, mailbox.retiring = trio.current_time(), False
        return mailbox

    def _remove(self, name: str) -> None:
        self.live.pop(name).note_size(0)

    def _add_window_bytes(self, change: int) -> None:
        self._window_bytes += change

    def _wake(self, name: str) -> None:
        if not self._stopping:
            self._mailbox(name).signal(Signal.WAKE)

    def _wake_busy(self) -> None:
        for mailbox in self.live.values():
            if mailbox.busy:
                mailbox.signal(Signal.WAKE)

    async def _supervise(self, mailbox: Mailbox) -> None:
        name = mailbox.name
        while self._may_start(name):
            try:
                async with trio.open_nursery() as nursery:
                    await Conversation(mailbox, self._services, self.scheduler, nursery).run()
                    nursery.cancel_scope.cancel()
            except Exception:
                log.exception("conversation crashed", extra={"fields": {"conversation": name}})
                self._services.monitor.counters["crashes"] += 1
                self._crashes.setdefault(name, deque(maxlen=MAX_RESTARTS)).append(trio.current_time())
                mailbox.busy = False
                # To resume a backlog; but if that is what crashes it, not over and over.
                self.scheduler.wake_at(name, clock.now() + (RESTART_SECONDS if len(self._crashes[name]) > 1 else 0))
            else:
                return
        self._refuse_all(mailbox)

    def _may_start(self, name: str) -> bool:
        crashes = self._crashes.get(name, deque())
        return len(crashes) < MAX_RESTARTS or trio.current_time() - crashes[0] >= RESTART_SECONDS

    def _refuse_all(self, mailbox: Mailbox) -> None:
        error = Internal(f"the conversation crashed {MAX_RESTARTS} times, and rests for up to {RESTART_SECONDS:.0f} s")
        while not mailbox.empty:
            mail = mailbox.receive_nowait()
            if isinstance(mail, Call):
                mail.fail(error)
        self.scheduler.release_slot(mailbox.name)
        self.scheduler.wake_at(mailbox.name, clock.now() + RESTART_SECONDS)
        self._remove(mailbox.name)

    def _retire_unneeded(self) -> None:
        """The idle go, and then the least recently used until memory is within bounds. They reload on demand."""
        now, staying = trio.current_time(), len(self.live)
        for mailbox in self.live.values():
            if not mailbox.retiring:
                has_room = self._window_bytes + staying * ACTOR_BYTES <= MAX_LIVE_BYTES
                if has_room and now - mailbox.used_at < IDLE_SECONDS:
                    break
                if mailbox.busy or not mailbox.empty:
                    continue
                mailbox.retiring = True
                mailbox.note_size(0)
                mailbox.signal(Signal.RETIRE)
            staying -= 1

    def _forget_old_crashes(self) -> None:
        now = trio.current_time()
        self._crashes = {name: times for name, times in self._crashes.items() if now - times[-1] < RESTART_SECONDS}

    async def _find_backlog(self) -> None:
        """Resumes catch-up after a restart; on a shared store, also that of a daemon that has died."""
        store = self._services.store
        while True:
            try:
                for name in await threads.read(store.backlog):
                    if not self.scheduler.knows(name):
                        self.scheduler.wake_at(name, clock.now())
                if not self._services.sharing.backlog_appears:
                    return
            except (StorageFailed, Unavailable):
                pass
            except Exception:
                log.exception("cannot look for backlogs")
            await trio.sleep(BACKLOG_POLL_SECONDS)
