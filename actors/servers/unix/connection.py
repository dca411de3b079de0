"""A connection: frames in, replies out. Whatever a client does, it holds bounded memory and harms only itself."""

import contextlib
import socket
from collections import deque
from collections.abc import Callable
from functools import partial

import trio

from recentd.actors.router import Router
from recentd.actors.runtime.calls import Call
from recentd.actors.servers.unix.outbox import Outbox, error_reply
from recentd.protocol import limits, requests
from recentd.protocol.errors import BadRequest, Overloaded, RecentdError, TooLarge
from recentd.protocol.frames import FrameReader
from recentd.protocol.replies import Done, Reply

_READ_BYTES = 64 * 1024
_LARGE_FRAME_BYTES = limits.MIB
_REQUEST_BYTES = 16 * 1024  # what a request counts for beside its frame, so that their number is bounded too
_FRAMES_AT_ONCE = 8  # before other tasks may run


class Connection:
    def __init__(self, sock: socket.socket, router: Router) -> None:
        self._socket = sock
        self._router = router
        self._traffic = router.traffic
        self._progress = trio.lowlevel.ParkingLot()
        self._outbox = Outbox(sock, self._traffic, self._on_progress)
        self._frames = FrameReader()
        self._half_frame_bytes = 0
        self._unanswered_bytes = 0
        # Requests that must wait, by conversation: they keep their order, and hold up no other conversation's.
        self._waiting: dict[str | None, deque[Call]] = {}
        self._one_page = trio.Lock()
        self._unsubscribes: list[Callable[[], None]] = []

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as sending:
                sending.start_soon(self._outbox.run)
                async with trio.open_nursery() as nursery:  # a request that was read takes effect, whatever follows
                    await self._read_requests(nursery)
                    self._stop_reading()
                await self.drained()  # a client may shut its side and still read
                sending.cancel_scope.cancel()
        finally:
            self._stop_reading()
            self._outbox.close()

    async def drained(self) -> None:
        while (self._unanswered_bytes or self._outbox.unread_bytes) and not self._outbox.broken:
            await self._progress.park()

    # Frames in.

    async def _read_requests(self, nursery: trio.Nursery) -> None:
        try:
            while not self._outbox.broken and (data := await self._receive()):
                for number, frame in enumerate(self._frames.feed(data), 1):
                    if number % _FRAMES_AT_ONCE == 0:
                        await trio.lowlevel.checkpoint()
                    while self._holds_too_much():
                        await self._progress.park()
                    if call := self._decode(frame):
                        self._submit(call, nursery)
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

    def _stop_reading(self) -> None:
        self._frames = FrameReader()
        self._hold_half_frame(0)
        for unsubscribe in self._unsubscribes:
            unsubscribe()

    def _decode(self, frame: bytearray) -> Call | None:
        self._router.counters["requests"] += 1
        try:
            request = requests.decode(frame)
        except requests.Unreadable as refusal:
            if refusal.id is None:
                raise refusal.error from None
            self._refuse(refusal.id, refusal.error)
            return None
        self._unanswered_bytes += len(frame) + _REQUEST_BYTES
        self._traffic.queued_bytes += len(frame)
        return Call(request, len(frame), self._on_answer)

    # To the router, in order.

    def _submit(self, call: Call, nursery: trio.Nursery) -> None:
        request, name = call.request, call.request.conversation
        if isinstance(request, requests.Watch):
            self._watch(call, request)
        elif name in self._waiting:
            self._waiting[name].append(call)
        elif isinstance(request, requests.PAGED) or not self._router.try_submit(call):
            self._waiting[name] = deque([call])
            nursery.start_soon(self._submit_waiting, name)

    async def _submit_waiting(self, name: str | None) -> None:
        waiting = self._waiting[name]
        while waiting:
            call = waiting.popleft()
            if isinstance(call.request, requests.PAGED):
                await self._submit_page(call)
            else:
                await self._until_unread_within(limits.MAX_CONNECTION_BYTES // 2)
                await self._router.submit(call)
        del self._waiting[name]

    async def _submit_page(self, call: Call) -> None:
        """A page is read from the store only when the client has taken most of the one before it."""
        async with self._one_page:
            await self._until_unread_within(limits.MIB)
            if self._outbox.broken:
                call.answer(Done())  # nobody would read it
                return
            async with self._traffic.page_slot():
                await self._router.submit(call)
                while not call.answered:
                    await self._progress.park()

    async def _until_unread_within(self, size: int) -> None:
        while self._outbox.unread_bytes > size:
            await self._progress.park()

    def _watch(self, call: Call, request: requests.Watch) -> None:
        if len(self._unsubscribes) >= limits.MAX_WATCHES:
            call.fail(TooLarge(f"past the limit of {limits.MAX_WATCHES} watches on one connection"))
            return
        call.answer(Done())
        on_event = partial(self._outbox.send_event, request.id)
        self._unsubscribes.append(self._router.subscribe(request.conversation, on_event))

    # Replies out.

    def _on_answer(self, call: Call, result: object) -> None:
        self._unanswered_bytes -= call.size + _REQUEST_BYTES
        self._traffic.queued_bytes -= call.size
        if isinstance(result, RecentdError):
            self._refuse(call.request.id, result)
        else:
            self._outbox.send(Reply(call.request.id, result), more_to_come=self._unanswered_bytes > 0)
        self._on_progress()

    def _refuse(self, request_id: int | str | None, error: RecentdError) -> None:
        self._router.counters["errors"] += 1
        self._outbox.send(error_reply(request_id, error), more_to_come=True)

    def _on_progress(self) -> None:
        if self._progress:
            self._progress.unpark_all()
        if self._outbox.broken:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # wakes the reader
