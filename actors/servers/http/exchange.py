"""One request and its reply, as a handler sees them."""

from collections.abc import Awaitable
from http import HTTPStatus

import h11
import trio

from recentd.actors.runtime.traffic import Traffic
from recentd.actors.servers.http import limits
from recentd.actors.servers.http.channel import Channel
from recentd.actors.servers.http.decoding import decompress
from recentd.actors.servers.http.errors import Refusal, overloaded, too_large
from recentd.protocol.limits import MAX_QUEUED_BYTES

Headers = list[tuple[bytes, bytes]]

_HEADERS_BY_STATUS = {
    HTTPStatus.UNAUTHORIZED: [(b"www-authenticate", b"Bearer")],
    HTTPStatus.METHOD_NOT_ALLOWED: [(b"allow", b"POST")],
    HTTPStatus.SERVICE_UNAVAILABLE: [(b"retry-after", b"1")],
}


class Exchange:
    def __init__(self, channel: Channel, request: h11.Request, traffic: Traffic) -> None:
        self.method = request.method
        self.path, _, self.query = request.target.partition(b"?")
        self.raw_headers = request.headers.raw_items()  # as the client spelt and ordered them
        self.headers: dict[bytes, bytes] = {}  # by names in lower case
        for name, value in request.headers:
            self.headers[name] = self.headers[name] + b", " + value if name in self.headers else value
        self.length = None if b"transfer-encoding" in self.headers else int(self.headers.get(b"content-length", 0))
        self.body_read = trio.Event()
        self.keep_alive = True
        self._channel = channel
        self._traffic = traffic
        self._held = 0
        self._chunked = False

    # The request.

    async def read_some(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        if self.body_read.is_set():
            return b""
        if self._channel.state.they_are_waiting_for_100_continue:
            await self._channel.send(h11.InformationalResponse(status_code=HTTPStatus.CONTINUE, headers=[]))
        with trio.move_on_after(limits.CLIENT_SILENCE_SECONDS):
            if isinstance(event := await self._channel.receive(), h11.Data):
                return bytes(event.data)
            self.body_read.set()
            return b""
        message = f"half a body, then nothing for the limit of {limits.CLIENT_SILENCE_SECONDS:.0f} s"
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "timeout", message)

    async def read_body(self) -> tuple[bytes, bytes | None]:
        """The body, decompressed if it can be, and the content encoding that it still has."""
        received = bytearray()
        while max(self.length or 0, len(received)) <= limits.MAX_BODY_BYTES:
            if not (piece := await self.read_some()):
                break
            self.hold(len(piece))
            received += piece
        else:
            raise too_large(limits.MAX_BODY_BYTES)
        body, encoding = bytes(received), self.headers.get(b"content-encoding", b"").lower()
        if encoding in (b"", b"identity"):
            return body, None
        if (plain := await decompress(body, encoding)) is None:
            return body, encoding
        self.hold(len(plain) - len(body))
        return plain, None

    def hold(self, size: int) -> None:
        """Counts bytes that are kept for this request, until `release`. Raises Refusal past the daemon's limit."""
        self._held += size
        self._traffic.queued_bytes += size
        if self._traffic.queued_bytes > MAX_QUEUED_BYTES:
            raise overloaded(f"{MAX_QUEUED_BYTES:,} queued bytes")

    def release(self) -> None:
        self._traffic.queued_bytes -= self._held
        self._held = 0

    # The reply.

    @property
    def reply_started(self) -> bool:
        return self._channel.state.our_state is not h11.SEND_RESPONSE

    async def start_reply(self, status: int, headers: Headers, reason: bytes) -> None:
        has_length = any(name.lower() == b"content-length" for name, _ in headers)
        self._chunked = not has_length and self._channel.state.their_http_version == b"1.1"
        closing = [] if self.keep_alive and self.body_read.is_set() else [(b"connection", b"close")]
        await self._channel.send(h11.Response(status_code=status, headers=[*headers, *closing], reason=reason))

    def write(self, data: bytes) -> Awaitable[None]:
        """`data` must not be empty."""
        if self._chunked:  # h11 keeps no state for chunks, and is slow to frame one
            return self._channel.send_bytes(b"%x\r\n%b\r\n" % (len(data), data))
        return self._channel.send(h11.Data(data=data))

    async def end_reply(self) -> None:
        await self._channel.send(h11.EndOfMessage())

    async def reply_json(self, status: HTTPStatus, body: bytes) -> None:
        self._traffic.add_unread(len(body))
        try:
            await self.start_reply(status, json_headers(status, body), status.phrase.encode())
            if self.method != b"HEAD":
                await self.write(body)
            await self.end_reply()
        finally:
            self._traffic.add_unread(-len(body))


def json_headers(status: HTTPStatus, body: bytes) -> Headers:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    return headers + _HEADERS_BY_STATUS.get(status, [])
