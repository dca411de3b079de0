"""A connection's replies on their way out."""

import socket
from collections import deque
from collections.abc import Callable

import trio

from recentd.actors.runtime import clock
from recentd.actors.runtime.traffic import Traffic
from recentd.protocol import limits
from recentd.protocol.errors import RecentdError, TooLarge
from recentd.protocol.frames import encode_frame
from recentd.protocol.replies import ContextResult, Error, Event, Reply

MAX_UNREAD_EVENTS = 1_000
_WRITE_BYTES = 256 * 1024
_OBJECT_BYTES = 100  # what a waiting reply, or a message in one, costs beside its bytes


class Outbox:
    """Sending never waits. `on_progress` is called whenever replies have left, or the connection breaks."""

    def __init__(self, sock: socket.socket, traffic: Traffic, on_progress: Callable[[], None]) -> None:
        self.unread_bytes = 0
        self.broken = False
        self._socket = sock
        self._traffic = traffic
        self._on_progress = on_progress
        self._queue: deque[tuple[Reply | memoryview, int]] = deque()  # each with the memory that it holds
        self._not_empty = trio.Event()
        self._lost_events: dict[int | str, int] = {}

    def send(self, reply: Reply, *, more_to_come: bool = False) -> None:
        if self.broken:
            return
        if not (more_to_come or self.unread_bytes):
            # The only reply that is due: writing it here spares a switch to the sending task.
            if rest := self._write(_encoded(reply)):
                self._enqueue(rest, len(rest))
        elif isinstance(reply.result, ContextResult):  # it shares its bytes with the window, so is encoded as it leaves
            messages = reply.result.messages
            self._enqueue(reply, sum(map(len, messages)) + _OBJECT_BYTES * len(messages))
        else:
            frame = _encoded(reply)
            self._enqueue(frame, len(frame))

    def send_event(self, watch: int | str, event: Event) -> None:
        if len(self._queue) >= MAX_UNREAD_EVENTS or watch in self._lost_events:
            self._lost_events[watch] = self._lost_events.get(watch, 0) + 1
        else:
            self.send(Reply(watch, event=event), more_to_come=True)

    def close(self) -> None:
        """Drops what is unread."""
        self.broken = True
        self._queue.clear()
        self._add_unread(-self.unread_bytes)
        self._on_progress()

    async def run(self) -> None:
        while not self.broken:
            if not self._queue:
                self._not_empty = trio.Event()
                await self._not_empty.wait()
            data, size = self._next_batch()
            await self._write_all(data)
            if not self.broken:
                self._add_unread(-size)
                self._on_progress()
            while self._lost_events and not self._queue:
                watch, count = self._lost_events.popitem()
                self.send(Reply(watch, event=Event("lost", clock.now(), details={"count": count})))
            if self._queue:
                await trio.lowlevel.checkpoint()

    def _enqueue(self, reply: Reply | memoryview, size: int) -> None:
        self._queue.append((reply, size + _OBJECT_BYTES))
        self._add_unread(size + _OBJECT_BYTES)
        self._not_empty.set()

    def _add_unread(self, size: int) -> None:
        self.unread_bytes += size
        self._traffic.add_unread(size)

    def _next_batch(self) -> tuple[memoryview, int]:
        """As many waiting replies as make one good write, and the memory that they were counted for."""
        frames: list[memoryview] = []
        held = 0
        while self._queue and held < _WRITE_BYTES:
            reply, size = self._queue.popleft()
            frames.append(_encoded(reply) if isinstance(reply, Reply) else reply)
            held += size
        return frames[0] if len(frames) == 1 else memoryview(b"".join(frames)), held

    async def _write_all(self, data: memoryview) -> None:
        """A client may take as long as it likes, until unread replies fill the daemon. Then a slow one is cut off."""
        while data := self._write(data):
            with trio.move_on_after(limits.SLOW_READER_SECONDS):
                while data:
                    await trio.lowlevel.wait_writable(self._socket)
                    data = self._write(data)
                return
            if self._traffic.too_much_unread and self.unread_bytes > _WRITE_BYTES:
                self.close()
                return

    def _write(self, data: memoryview) -> memoryview:
        """Writes what the socket takes without waiting, and returns the rest."""
        try:
            return data[self._socket.send(data) :]
        except BlockingIOError:
            return data
        except OSError:
            self.close()
            return data[:0]


def error_reply(request_id: int | str | None, error: RecentdError) -> Reply:
    return Reply(request_id, error=Error(error.code, error.message, error.details))


def _encoded(reply: Reply) -> memoryview:
    try:
        return memoryview(encode_frame(reply))
    except TooLarge as error:
        return memoryview(encode_frame(error_reply(reply.id, error)))
