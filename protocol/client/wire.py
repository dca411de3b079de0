"""One socket to the daemon: bytes out, replies in."""

import os
import socket
import weakref
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from recentd.protocol.errors import ERRORS_BY_CODE, RecentdError, TooLarge
from recentd.protocol.frames import FrameReader
from recentd.protocol.replies import Error, Event

_RECEIVE_BYTES = 120_000  # below the size at which malloc asks the kernel for each buffer


class Envelope(Struct, gc=False):
    """A reply whose result is not decoded yet."""

    id: int | str | None
    result: Raw = Raw()
    error: Error | None = None
    event: Event | None = None


class NotSent(Exception):
    """The daemon cannot have acted on the request. The cause is the socket's error."""


class NoReply(Exception):
    """The daemon may have acted on the request. The cause is the socket's error."""


def as_exception(error: Error) -> RecentdError:
    return ERRORS_BY_CODE.get(error.code, RecentdError)(error.message, error.details)


_decode = msgspec.msgpack.Decoder(Envelope).decode


class Wire:
    """Closed when it is dropped, so that a client which nobody closes leaks nothing."""

    def __init__(self, path: Path, timeout: float | None) -> None:
        """A `timeout` of 0 makes every operation non-blocking. Connecting to a Unix socket never has to wait."""
        self._frames = FrameReader()
        self.pid = os.getpid()
        try:
            self.socket = socket.socket(socket.AF_UNIX)
            self.close = weakref.finalize(self, self.socket.close)
            self.close.atexit = False  # the application's own exit handlers may still use it
            self.socket.setblocking(False)
            self.socket.connect(os.fspath(path))
        except OSError as error:
            raise NotSent from error
        self.socket.settimeout(timeout)

    def receive(self) -> list[Envelope]:
        """The replies that one read completes. Raises OSError when there will be no more."""
        data = self.socket.recv(_RECEIVE_BYTES)
        if not data:
            raise ConnectionResetError("the daemon closed the connection")
        try:
            return list(map(_decode, self._frames.feed(data)))
        except (msgspec.DecodeError, TooLarge):
            raise OSError("what answers there does not speak recentd's protocol") from None

    def interrupt(self) -> None:
        """Ends the connection and wakes whoever waits on it, from any thread. A fork leaves it to the parent."""
        if self.pid == os.getpid():
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
