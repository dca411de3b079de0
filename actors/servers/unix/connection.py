"""A connection: frames in, replies out. Whatever a client does, it holds bounded memory and harms only itself."""

import contextlib
import socket
from collections import deque
from collections.abc import Callable
from functools import partial

import attrs
import trio

from recentd.actors.router import Router
from recentd.actors.servers.unix.outbox import Outbox, error_reply
from recentd.protocol import limits, requests
from recentd.protocol.errors import BadRequest, Overloaded, RecentdError, TooLarge
from recentd.protocol.frames import FrameReader
from recentd.protocol.replies import ConversationStatus, Done, Event, Reply

_READ_BYTES = 64 * 1024
_LARGE_FRAME_BYTES = limits.MIB
_REQUEST_BYTES = 16 * 1024  # what a request counts for beside its frame, so that their number is bounded too
_FRAMES_AT_ONCE = 8  # before other connections get their turn
_PAGED = (requests.History, requests.Memos, requests.List)


@attrs.define(eq=False)
class _Call:
    connection: "Connection"
    request: requests.AnyRequest
    size: int
    answered: bool = False

    def answer(self, result: object) -> None:
        if isinstance(result, ConversationStatus):
            result = self.connection.router.status(result if result.gauge.seq or result.choices else None)
        self.connection.finish(self, Reply(self.request.id, result))

    def fail(self, error: RecentdError) -> None:
        self.connection.finish(self, error_reply(self.request.id, error))


class Connection:
    def __init__(self, sock: socket.socket, router: Router) -> None:
        self.router = router
        self._socket = sock
        self._traffic = router.traffic
        self._counters = router.services.monitor.counters
        self._progress = trio.lowlevel.ParkingLot()
        self._outbox = Outbox(sock, self._traffic, self._on_progress)
        self._frames = FrameReader()
        self._half_frame_bytes = 0
        self._unanswered_bytes = 0
        # Requests that must wait, by conversation: they keep their order, and hold up no other conversation's.
        self._waiting: dict[str | None, deque[_Call]] = {}
        self._one_page = trio.Lock()
        self._watchers: list[Callable[[Event], None]] = []

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as sending:
                sending.start_soon(self._outbox.run)
                async with trio.open_nursery() as nursery:  # a request that was read takes effect, whatever follows
                    await self._read_requests(nursery)
                    self._stop_listening()
                await self.drained()  # a client may shut its side and still read
                sending.cancel_scope.cancel()
        finally:
            self._stop_listening()
            self._outbox.close()

    async def drained(self) -> None:
        while (self._unanswered_bytes or self._outbox.unread_bytes) and not self._outbox.broken:
            await self._progress.park()

    def finish(self, call: _Call, reply: Reply) -> None:
        if call.answered:
            return
        call.answered = True
        self._unanswered_bytes -= call.size + _REQUEST_BYTES
        self._traffic.queued_bytes -= call.size
        self._counters["errors"] += reply.error is not None
        self._outbox.send(reply, more_to_come=self._unanswered_bytes > 0)
        self._on_progress()

    def _on_progress(self) -> None:
        if self._progress:
            self._progress.unpark_all()
        if self._outbox.broken:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # wakes the reader

    async def _read_requests(self, nursery: trio.Nursery) -> None:
        try:
            while not self._outbox.broken and (data := await self._receive()):
                for number, frame in enumerate(self._frames.feed(data), 1):
                    if number % _FRAMES_AT_ONCE == 0:
                        await trio.lowlevel.checkpoint()
                    while self._holds_too_much():
                        await self._progress.park()
                    if call := self._decode(frame):
                        self._route(call, nursery)
                if self._frames.buffered or self._half_frame_bytes:
                    self._hold_half_frame(self._frames.buffered)
        except RecentdError as error:  # the stream cannot be trusted past this point
            self._refuse(None, error)

    def _holds_too_much(self) -> bool:
        held, traffic = self._unanswered_bytes + self._outbox.unread_bytes, self._traffic
        if self._outbox.unread_bytes > _READ_BYTES and traffic.too_much_unread:
            return True
        return held >= limits.MAX_CONNECTION_BYTES or (held > 0 and traffic.queued_bytes > limits.MAX_QUEUED_BYTES)

    async def _receive(self) -> bytes:
        while True:
            if self._half_frame_bytes:
                with trio.move_on_after(limits.HALF_FRAME_SECONDS) as silence:
                    await trio.lowlevel.wait_readable(self._socket)
                if silence.cancelled_caught:
                    raise BadRequest(f"half a frame, then nothing for the limit of {limits.HALF_FRAME_SECONDS:.0f} s")
            else:
                await trio.lowlevel.wait_readable(self._socket)
            try:
                return self._socket.recv(_LARGE_FRAME_BYTES if self._half_frame_bytes else _READ_BYTES)
            except BlockingIOError:
                continue
            except OSError:
                return b""

    def _hold_half_frame(self, size: int) -> None:
        self._traffic.queued_bytes += size - self._half_frame_bytes
        self._half_frame_bytes = size
        if size > _READ_BYTES and self._traffic.queued_bytes > limits.MAX_QUEUED_BYTES:
            raise Overloaded(f"the daemon is at its limit of {limits.MAX_QUEUED_BYTES:,} queued bytes; try again")

    def _stop_listening(self) -> None:
        self._frames = FrameReader()
        self._hold_half_frame(0)
        self.router.services.monitor.watchers.difference_update(self._watchers)

    def _refuse(self, request_id: int | str | None, error: RecentdError) -> None:
        self._counters["errors"] += 1
        self._outbox.send(error_reply(request_id, error), more_to_come=True)

    def _decode(self, frame: bytearray) -> _Call | None:
        self._counters["requests"] += 1
        try:
            request = requests.decode(frame)
        except requests.Unreadable as refusal:
            if refusal.id is None:
                raise refusal.error from None
            self._refuse(refusal.id, refusal.error)
            return None
        self._unanswered_bytes += len(frame) + _REQUEST_BYTES
        self._traffic.queued_bytes += len(frame)
        return _Call(self, request, len(frame))

    def _route(self, call: _Call, nursery: trio.Nursery) -> None:
        request, name = call.request, call.request.conversation
        if isinstance(request, requests.Watch):
            self._watch(call, request)
        elif name is None and isinstance(request, requests.Status):
            call.answer(self.router.status())
        elif name in self._waiting:
            self._waiting[name].append(call)
        elif name is None or isinstance(request, _PAGED) or not self.router.supervisor.try_deliver(name, call):
            self._waiting[name] = deque([call])
            nursery.start_soon(self._route_waiting, name)

    async def _route_waiting(self, name: str | None) -> None:
        waiting = self._waiting[name]
        while waiting:
            call = waiting.popleft()
            if isinstance(call.request, _PAGED):
                await self._route_page(call)
            elif name is not None:
                await self._read_down_to(limits.MAX_CONNECTION_BYTES // 2)
                await self.router.supervisor.deliver(name, call)
        del self._waiting[name]

    async def _route_page(self, call: _Call) -> None:
        """A page is read from the store only when the client has taken most of the one before it."""
        async with self._one_page:
            await self._read_down_to(limits.MIB)
            if self._outbox.broken:
                call.answer(Done())  # nobody would read it
                return
            async with self._traffic.page_slot():
                if isinstance(call.request, requests.List):
                    try:
                        call.answer(await self.router.names(call.request))
                    except RecentdError as error:
                        call.fail(error)
                elif call.request.conversation is not None:
                    await self.router.supervisor.deliver(call.request.conversation, call)
                while not call.answered:
                    await self._progress.park()

    async def _read_down_to(self, unread_bytes: int) -> None:
        while self._outbox.unread_bytes > unread_bytes:
            await self._progress.park()

    def _watch(self, call: _Call, request: requests.Watch) -> None:
        if len(self._watchers) >= limits.MAX_WATCHES:
            call.fail(TooLarge(f"past the limit of {limits.MAX_WATCHES} watches on one connection"))
            return
        call.answer(Done())
        self._watchers.append(partial(self._pass_on, request))
        self.router.services.monitor.watchers.add(self._watchers[-1])

    def _pass_on(self, watch: requests.Watch, event: Event) -> None:
        if watch.conversation is None or event.conversation in (None, watch.conversation):
            self._outbox.send_event(watch.id, event)
