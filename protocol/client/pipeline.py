"""The async transport: every task of an event loop shares one connection.

Callers only queue a frame and wait for an event, so cancelling one at any point disturbs nothing. The socket is
served by a reader and a writer that run only while they have work, which is why the client needs no task group.
"""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import anyio
import anyio.lowlevel

from recentd.protocol.client.wire import Envelope, NoReply, NotSent, Wire
from recentd.protocol.errors import Overloaded
from recentd.protocol.limits import MAX_FRAME_BYTES


class _Call:
    __slots__ = ("done", "end", "reply")

    def __init__(self, end: int) -> None:
        self.end = end  # where its frame ends in the stream
        self.done = anyio.Event()
        self.reply: Envelope | None = None


class _Connection:
    def __init__(self, path: Path, loop: object) -> None:
        self.wire = Wire(path, timeout=0)
        self.loop = loop
        self.failure: OSError | None = None
        self._calls: dict[int | str | None, _Call] = {}
        self._outbox = bytearray()
        self._sent = 0
        self._reading = self._writing = False
        self._tasks: set[asyncio.Task[None]] = set()  # asyncio keeps only weak references

    def serves(self, loop: object) -> bool:
        return loop is self.loop and not self.failure and self.wire.pid == os.getpid()

    async def exchange(self, id: int, frame: bytes) -> Envelope:
        while len(self._outbox) > MAX_FRAME_BYTES:  # noqa: ASYNC110 - only while the daemon does not read
            await anyio.sleep(0.01)
        if self.failure:
            raise NotSent from self.failure
        self._outbox += frame
        alone = not self._calls
        call = self._calls[id] = _Call(self._sent + len(self._outbox))
        if alone and not self._writing:
            self._send()
        if self._outbox and not self._writing:
            self._writing = True
            self._spawn(self._write)  # it starts after the tasks that are ready now, and sends their frames too
        if self._calls and not self._reading:
            self._reading = True
            self._spawn(self._read)
        await call.done.wait()
        if call.reply is None:
            raise (NoReply if call.end <= self._sent else NotSent) from self.failure
        return call.reply

    def _send(self) -> None:
        try:
            sent = self.wire.socket.send(self._outbox)
        except BlockingIOError:
            return
        except ConnectionError:
            self._outbox.clear()  # the reader takes what the daemon still said, and then fails the other calls
        except OSError as error:
            self._fail(error)
        else:
            self._sent += sent
            del self._outbox[:sent]

    async def _write(self) -> None:
        try:
            while self._outbox:
                self._send()
                if self._outbox:
                    await anyio.wait_writable(self.wire.socket)
        except OSError as error:
            self._fail(error)
        finally:
            self._writing = False
            self._end_task(finished=not self._outbox)

    async def _read(self) -> None:
        try:
            while self._calls:
                await anyio.wait_readable(self.wire.socket)
                self._receive()
        except OSError as error:
            self._fail(error)
        finally:
            self._reading = False
            self._end_task(finished=not self._calls)

    def _receive(self) -> None:
        try:
            replies = self.wire.receive()
        except BlockingIOError:
            return
        for reply in replies:
            if reply.id is None and reply.error:
                if (
                    reply.error.code == Overloaded.code or len(self._calls) == 1
                ):  # an error without an id could belong to any call
                    for call in self._calls.values():
                        call.reply = reply
                raise ConnectionAbortedError(reply.error.message)
            if answered := self._calls.pop(reply.id, None):
                answered.reply = reply
                answered.done.set()

    def _end_task(self, *, finished: bool) -> None:
        if not finished:
            self._fail(ConnectionAbortedError("the event loop is shutting down"))
        if self.failure and not (self._reading or self._writing):
            self.wire.close()

    def _fail(self, failure: OSError) -> None:
        self.failure = self.failure or failure
        self.wire.interrupt()
        self._outbox = bytearray()
        calls, self._calls = self._calls, {}
        for call in calls.values():
            call.done.set()

    def _spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Starts a task that belongs to no caller. anyio has no API for that."""
        if isinstance(self.loop, asyncio.AbstractEventLoop):
            task = self.loop.create_task(work(), name="recentd client")
            self._tasks.add(task)
            task.add_done_callback(self._forget)
        else:
            import trio

            trio.lowlevel.spawn_system_task(work, name="recentd client")

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled():  # perhaps before its first line, and so without its `finally`
            self._end_task(finished=False)


class Pipeline:
    """Connects anew in each event loop, so that one client can outlive a loop and serve several threads."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._local = threading.local()
        self._wires: weakref.WeakSet[Wire] = weakref.WeakSet()

    async def exchange(self, id: int, frame: bytes) -> Envelope:
        token = anyio.lowlevel.current_token()
        await token.backend_class.checkpoint_if_cancelled()
        connection: _Connection | None = getattr(self._local, "connection", None)
        if connection is None or not connection.serves(token.native_token):
            connection = self._local.connection = _Connection(self._path, token.native_token)
            self._wires.add(connection.wire)
        return await connection.exchange(id, frame)

    async def pause(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def close(self) -> None:
        for wire in list(self._wires):
            wire.interrupt()
        self._local = threading.local()
