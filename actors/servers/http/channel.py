"""HTTP/1.1 events over a client's socket.

The socket is a plain one, and is written without waiting where it has room: that halves the cost of a streamed chunk.
"""

import contextlib
import socket
from http import HTTPStatus

import h11
import trio

from recentd.actors.servers.http import limits
from recentd.actors.servers.http.errors import ClientGone, Refusal

_HEAD_READ_BYTES = 8 * 1024
_BODY_READ_BYTES = 256 * 1024
_WRITES_AT_ONCE = 64  # before other tasks may run
_LINGER_SECONDS = 2.0


class Channel:
    def __init__(self, sock: socket.socket) -> None:
        self.state = h11.Connection(h11.SERVER, max_incomplete_event_size=limits.MAX_HEAD_BYTES)
        self._socket = sock
        self._writes = 0

    async def receive(self) -> object:
        """The next h11 event. Raises ClientGone, or Refusal for what is not HTTP."""
        try:
            while (event := self.state.next_event()) is h11.NEED_DATA:
                in_head = self.state.their_state is h11.IDLE
                self.state.receive_data(await self._read(_HEAD_READ_BYTES if in_head else _BODY_READ_BYTES))
        except h11.RemoteProtocolError as error:  # its text may quote a credential
            status = HTTPStatus(error.error_status_hint)
            if status is HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
                message = f"the headers are past the limit of {limits.MAX_HEAD_BYTES:,} bytes"
                raise Refusal(status, "too_large", message) from None
            raise Refusal(status, "bad_request", "the request is not HTTP/1.1 that can be read") from None
        return event

    async def send(self, *events: h11.Event) -> None:
        """Raises ClientGone."""
        await self.send_bytes(b"".join([self.state.send(event) or b"" for event in events]))

    async def send_bytes(self, data: bytes) -> None:
        sent = 0
        while sent < len(data):
            try:
                sent += self._socket.send(memoryview(data)[sent:] if sent else data)
            except BlockingIOError:
                with trio.move_on_after(limits.CLIENT_SILENCE_SECONDS) as silence:
                    await trio.lowlevel.wait_writable(self._socket)
                if silence.cancelled_caught:
                    raise ClientGone from None
            except OSError:
                raise ClientGone from None
        self._writes += 1
        if self._writes % _WRITES_AT_ONCE == 0:
            await trio.lowlevel.checkpoint()

    async def until_gone(self) -> None:
        """Returns when the client closes. What it sends before that is kept for the next request."""
        with contextlib.suppress(ClientGone):
            while len(self.state.trailing_data[0]) < limits.MAX_HEAD_BYTES:
                self.state.receive_data(await self._read(_HEAD_READ_BYTES))
            await trio.sleep_forever()

    async def linger(self) -> None:
        """Closing with a body unread would reset the connection, and the client might never see why."""
        with contextlib.suppress(OSError, ClientGone), trio.move_on_after(_LINGER_SECONDS):
            self._socket.shutdown(socket.SHUT_WR)
            while True:
                await self._read(_BODY_READ_BYTES)

    async def _read(self, size: int) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                if data := self._socket.recv(size):
                    return data
            except BlockingIOError:
                continue
            except OSError:
                pass
            raise ClientGone
