"""The blocking transport: each call has a connection to itself, so no thread waits for another."""

import os
import time
from contextlib import suppress
from pathlib import Path

from recentd.protocol.client.wire import Envelope, NoReply, NotSent, Wire

_MOST_IDLE = 128


class Pool:
    def __init__(self, path: Path, timeout: float | None) -> None:
        self._path = path
        self._timeout = timeout
        self._idle: list[Wire] = []  # `append` and `pop` are atomic
        self._most_idle = _MOST_IDLE

    async def exchange(self, id: int, frame: bytes) -> Envelope:
        wire = self._take()
        try:
            reply = self._round_trip(wire, frame)
        except BaseException:  # Ctrl-C too: the reply that is still to come must reach no other call
            wire.close()
            raise
        if reply.id == id and len(self._idle) < self._most_idle:
            self._idle.append(wire)
        return reply

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251 - this transport blocks by design

    def close(self) -> None:
        self._most_idle = 0
        self._idle.clear()

    def _take(self) -> Wire:
        try:
            while (wire := self._idle.pop()).pid != os.getpid():
                wire.close()  # inherited through a fork, and still the parent's
        except IndexError:
            return Wire(self._path, self._timeout)
        return wire

    def _round_trip(self, wire: Wire, frame: bytes) -> Envelope:
        sent = False
        try:
            with suppress(ConnectionError):  # the daemon has hung up, but it may have said why
                wire.socket.sendall(frame)
                sent = True
            while not (replies := wire.receive()):
                pass
        except OSError as error:
            self._idle.clear()  # the idle connections went to the same daemon
            raise (NoReply if sent else NotSent) from error
        return replies[0]
