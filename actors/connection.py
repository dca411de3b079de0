"""A connection: frames in, replies out. Whatever a client does, it holds bounded memory and harms only itself."""

import socket
from collections import deque
from collections.abc import Callable
from functools import partial

import attrs
import trio

from recentd.actors import clock
from recentd.actors.overview import Overview
from recentd.protocol import limits, requests
from recentd.protocol.errors import BadRequest, Overloaded, RecentdError, TooLarge
from recentd.protocol.frames import FrameReader, encode_frame
from recentd.protocol.replies import ContextResult, ConversationStatus, Done, Error, Event, Reply

MAX_UNREAD_EVENTS = 1_000
_READ_BYTES = 64 * 1024
_WRITE_BYTES = 256 * 1024
_LARGE_FRAME_BYTES = limits.MIB
# What a request is charged at least, so that their number is bounded too; a page is charged for its reply.
_REQUEST_COST = 16 * 1024
_LISTED_MESSAGE_COST = 100
_FRAMES_AT_ONCE = 8  # before other connections get their turn
_PAGED = (requests.History, requests.Memos, requests.Search, requests.List)


@attrs.define(eq=False)
class _Call:
    connection: "Connection"
    request: requests.Request
    size: int
    cost: int
    answered: bool = False

    def answer(self, result: object) -> None:
        if isinstance(result, ConversationStatus):
            result = self.connection.overview.status(result if result.gauge.seq or result.choices else None)
        self.connection.finish(self, Reply(self.request.id, result))

    def fail(self, error: RecentdError) -> None:
        self.connection.finish(self, error_reply(self.request.id, error))


def error_reply(request_id: int | str | None, error: RecentdError) -> Reply:
    return Reply(request_id, error=Error(error.code, error.message, error.details))


class Connection:
    def __init__(self, sock: socket.socket, overview: Overview) -> None:
        self.overview = overview
        self._socket = sock
        self._counters = overview.services.monitor.counters
        self._frames = FrameReader()
        self._half_frame_bytes = 0
        self._owed = 0  # the cost of requests whose replies have not left yet
        self._unanswered = 0
        self._outbox: deque[tuple[Reply | memoryview, int]] = deque()  # replies are encoded only as they leave
        self._has_mail = trio.Event()
        self._progress = trio.Event()
        self._sending = False
        self._broken = False
        self._watchers: list[Callable[[Event], None]] = []
        self._lost_events: dict[int | str, int] = {}

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send_mail)
                try:
                    await self._read_requests()
                except RecentdError as error:  # the stream cannot be trusted past this point
                    self._counters["errors"] += 1
                    self._post(error_reply(None, error))
                self._stop_listening()
                await self.drained()  # a client may shut its side and still read
                nursery.cancel_scope.cancel()
        finally:
            self._stop_listening()
            self._broken = True

    async def drained(self) -> None:
        while (self._unanswered or self._outbox or self._sending) and not self._broken:
            await self._next_progress()

    def finish(self, call: _Call, reply: Reply) -> None:
        if call.answered:
            return
        call.answered = True
        self._unanswered -= 1
        self.overview.queued_bytes -= call.size
        self._counters["errors"] += reply.error is not None
        if self._unanswered or self._outbox or self._sending or self._broken:
            held = _held_by(reply.result)
            self._owed += held
            self._post(reply, call.cost + held)
            return
        # The only reply that is due: writing it here spares a switch to the sending task.
        if rest := self._write(memoryview(_encoded(reply))):
            self._owed += len(rest)
            self._post(rest, call.cost + len(rest))
        else:
            self._owed -= call.cost
            self._progress.set()

    # Frames in.

    async def _read_requests(self) -> None:
        while not self._broken:
            data = await self._receive()
            if not data:
                return
            for number, frame in enumerate(self._frames.feed(data), 1):
                if number % _FRAMES_AT_ONCE == 0:
                    await trio.lowlevel.checkpoint()
                while self._owed >= limits.MAX_CONNECTION_BYTES and not self._broken:
                    await self._next_progress()
                await self._take(frame)
            if self._frames.buffered or self._half_frame_bytes:
                self._hold_half_frame(self._frames.buffered)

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
        self.overview.queued_bytes += size - self._half_frame_bytes
        self._half_frame_bytes = size
        if size > _READ_BYTES and self.overview.queued_bytes > limits.MAX_QUEUED_BYTES:
            raise Overloaded(f"the daemon is at its limit of {limits.MAX_QUEUED_BYTES:,} queued bytes; try again")

    def _stop_listening(self) -> None:
        self._frames = FrameReader()
        self._hold_half_frame(0)
        self.overview.services.monitor.watchers.difference_update(self._watchers)

    async def _take(self, frame: bytearray) -> None:
        self._counters["requests"] += 1
        try:
            request = requests.decode(frame)
        except requests.Unreadable as refusal:
            if refusal.id is None:
                raise refusal.error from None
            self._counters["errors"] += 1
            self._owed += _REQUEST_COST
            self._post(error_reply(refusal.id, refusal.error), _REQUEST_COST)
            return

        cost = limits.MAX_PAGE_BYTES if isinstance(request, _PAGED) else _REQUEST_COST + len(frame)
        call = _Call(self, request, len(frame), cost)
        self._owed += cost
        self._unanswered += 1
        self.overview.queued_bytes += call.size
        if isinstance(request, requests.List):
            try:
                call.answer(await self.overview.names(request))
            except RecentdError as error:
                call.fail(error)
        elif isinstance(request, requests.Watch):
            self._watch(call, request)
        elif request.conversation is None:
            call.answer(self.overview.status())
        else:
            await self.overview.supervisor.deliver(request.conversation, call)

    def _watch(self, call: _Call, request: requests.Watch) -> None:
        if len(self._watchers) >= limits.MAX_WATCHES:
            call.fail(TooLarge(f"past the limit of {limits.MAX_WATCHES} watches on one connection"))
            return
        call.answer(Done())
        self._watchers.append(partial(self._pass_on, request))
        self.overview.services.monitor.watchers.add(self._watchers[-1])

    def _pass_on(self, watch: requests.Watch, event: Event) -> None:
        if watch.conversation is not None and event.conversation not in (None, watch.conversation):
            return
        if len(self._outbox) >= MAX_UNREAD_EVENTS or watch.id in self._lost_events:
            self._lost_events[watch.id] = self._lost_events.get(watch.id, 0) + 1
        else:
            self._post(Reply(watch.id, event=event))

    # Replies out.

    def _post(self, mail: Reply | memoryview, cost: int = 0) -> None:
        if not self._broken:
            self._outbox.append((mail, cost))
            self._has_mail.set()

    async def _send_mail(self) -> None:
        while True:
            await self._has_mail.wait()
            self._sending = True
            while self._outbox:
                data, cost = self._gather()
                while data := self._write(data):
                    await trio.lowlevel.wait_writable(self._socket)
                self._owed -= cost
                self._progress.set()
                if self._outbox:
                    await trio.lowlevel.checkpoint()
                while self._lost_events and not self._outbox:
                    watch, count = self._lost_events.popitem()
                    self._post(Reply(watch, event=Event("lost", clock.now(), details={"count": count})))
            self._sending = False
            self._has_mail = trio.Event()

    def _gather(self) -> tuple[memoryview, int]:
        """As many waiting replies as make one good write."""
        frames: list[bytes | memoryview] = []
        size = cost = 0
        while self._outbox and size < _WRITE_BYTES:
            mail, its_cost = self._outbox.popleft()
            frames.append(_encoded(mail) if isinstance(mail, Reply) else mail)
            size += len(frames[-1])
            cost += its_cost
        return memoryview(frames[0] if len(frames) == 1 else b"".join(frames)), cost

    def _write(self, data: memoryview) -> memoryview:
        """Writes what the socket takes without waiting, and returns the rest."""
        try:
            return data[self._socket.send(data) :]
        except BlockingIOError:
            return data
        except OSError:
            self._broken = True
            self._outbox.clear()
            return data[:0]

    async def _next_progress(self) -> None:
        if self._progress.is_set():
            self._progress = trio.Event()
        await self._progress.wait()


def _held_by(result: object) -> int:
    """The memory that a waiting context keeps alive, whatever becomes of its window."""
    if not isinstance(result, ContextResult):
        return 0
    return sum(map(len, result.messages)) + _LISTED_MESSAGE_COST * len(result.messages)


def _encoded(reply: Reply) -> bytes:
    try:
        return encode_frame(reply)
    except TooLarge as error:
        return encode_frame(error_reply(reply.id, error))
