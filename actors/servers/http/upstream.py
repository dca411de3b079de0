"""Calls to one provider. Each has a transport to itself, which is used again if its reply was read to the end."""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from functools import partial
from http import HTTPStatus
from typing import Any

import httpx
import trio

from recentd.actors.config import StartupError
from recentd.actors.llm.transport import is_loopback, is_untrusted, transport_factory
from recentd.actors.servers.http import limits
from recentd.actors.servers.http.apis.providers import Provider
from recentd.actors.servers.http.errors import Refusal, bad_request
from recentd.actors.servers.http.exchange import Exchange, Headers

_IDLE_TRANSPORTS = 32
_DEADLINE_SLACK = 0.999  # moving the deadline for every chunk would cost a tenth of relaying it
_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade http2-settings".split()
)
_SET_BY_US = (b"host", b"content-length", b"expect")

ReadSome = Callable[[], Awaitable[bytes]]


class Upstream:
    def __init__(self, provider: Provider, url: str, own_port: int) -> None:
        """Raises StartupError."""
        self._provider, option = provider, provider.option
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host or (self._url.port or 0) > 65_535:
            raise StartupError(f"{option} must be an http:// or https:// URL")
        if self._url.userinfo:
            raise StartupError(f"{option} must hold no password: the gateway passes on each client's own credentials")
        if is_loopback(self._url.host) and self._url.port == own_port:
            raise StartupError(f"{option} is the gateway's own address")
        self._new_transport = transport_factory(self._url)
        self._idle: list[httpx.AsyncHTTPTransport] = []

    async def aclose(self) -> None:
        while self._idle:
            await _close(self._idle.pop())

    async def send(self, exchange: Exchange, headers: Headers, body: bytes | None) -> "UpstreamReply":
        """Without `body`, the client's is passed on as it arrives. The caller closes the reply. Raises Refusal."""
        length = exchange.length if body is None else len(body)
        headers = [(b"Host", self._url.netloc), *end_to_end(headers, without=_SET_BY_US)]
        if length is None:
            headers.append((b"Transfer-Encoding", b"chunked"))
        elif length or b"content-length" in exchange.headers:
            headers.append((b"Content-Length", b"%d" % length))
        silence = limits.UPSTREAM_SILENCE_SECONDS
        request = httpx.Request(
            exchange.method.decode(),
            self._url_for(exchange.path, exchange.query),
            headers=headers,
            stream=_Body(exchange.read_some if body is None else _once(body)),
            extensions={"timeout": {"connect": limits.CONNECT_SECONDS, "read": silence, "write": silence}},
        )
        transport = self._idle.pop() if self._idle else self._new_transport()
        try:
            response = await transport.handle_async_request(request)
        except BaseException as error:
            await _close(transport)
            if isinstance(error, httpx.TransportError | OSError):
                raise _refusal(error) from None
            raise
        return UpstreamReply(response, partial(self._release, transport))

    def _url_for(self, path: bytes, query: bytes) -> httpx.URL:
        base, _, base_query = self._url.raw_path.partition(b"?")
        path = self._provider.upstream_path(base.rstrip(b"/"), path) or b"/"
        query = b"&".join(filter(None, (base_query, query)))
        try:
            return self._url.copy_with(raw_path=path + (query and b"?" + query))
        except httpx.InvalidURL:
            raise bad_request("the path is not valid in a URL") from None

    async def _release(self, transport: httpx.AsyncHTTPTransport, reusable: bool) -> None:
        if reusable and len(self._idle) < _IDLE_TRANSPORTS:
            self._idle.append(transport)
        else:
            await _close(transport)


class UpstreamReply:
    def __init__(self, response: httpx.Response, release: Callable[[bool], Awaitable[None]]) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self.status = response.status_code
        self.reason: bytes = response.extensions.get("reason_phrase", b"")
        self.headers = response.headers
        self._stream = response.stream
        self._network = response.extensions["network_stream"]
        self._chunks = aiter(self._stream)
        self._peeked = bytearray()
        self._ended = False
        self._release: Callable[[bool], Awaitable[None]] | None = release

    async def pass_on(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        """Gives `write` the whole body, each piece as it arrives. Raises Refusal."""
        if self._peeked:
            await write(bytes(self._peeked))
        silence = limits.UPSTREAM_SILENCE_SECONDS
        with _cheap_reads(self._network), trio.move_on_after(silence) as scope:
            while chunk := await self._receive():
                await write(chunk)
                if scope.relative_deadline < silence * _DEADLINE_SLACK:
                    scope.relative_deadline = silence
        if scope.cancelled_caught:
            raise _refusal(httpx.ReadTimeout(""))

    async def peek(self) -> bytes:
        """The body, or the start of a long one. `pass_on` still gives all of it."""
        while len(self._peeked) < limits.MAX_INSPECTED_BYTES and (chunk := await self._receive()):
            self._peeked += chunk
        return bytes(self._peeked)

    async def aclose(self) -> None:
        """Before the end of the reply, this closes the connection, which tells the provider to stop."""
        release, self._release = self._release, None
        if release is None:
            return
        with trio.CancelScope(shield=True):
            if self._ended:
                await self._stream.aclose()
            await release(self._ended)
            # Reading on from the closed connection unwinds httpx's nested generators, which `aclose` would not.
            with contextlib.suppress(Refusal):
                while await self._receive():
                    pass

    async def _receive(self) -> bytes:
        try:
            return await anext(self._chunks)
        except StopAsyncIteration:
            self._ended = True
            return b""
        except (httpx.TransportError, OSError) as error:
            raise _refusal(error) from None


@contextlib.contextmanager
def _cheap_reads(network: Any) -> Iterator[None]:
    """httpx starts a timer for each read, and tries it before it waits: a quarter of what a streamed chunk costs.

    Without TLS, waiting first is enough. The caller limits the silence.
    """
    sock = network.get_extra_info("socket")

    async def read(max_bytes: int, timeout: float | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(sock)
            try:
                return os.read(sock.fileno(), max_bytes)
            except BlockingIOError:
                continue

    if network.get_extra_info("ssl_object") is None:
        network.read = read
    try:
        yield
    finally:
        vars(network).pop("read", None)


class _Body(httpx.AsyncByteStream):
    def __init__(self, read_some: ReadSome) -> None:
        self._read_some = read_some

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if piece := await self._read_some():
            return piece
        raise StopAsyncIteration


def _once(body: bytes) -> ReadSome:
    """Lets go of the body once it is sent: httpx keeps a request for as long as its reply streams."""
    pieces = [body]

    async def read_some() -> bytes:
        return pieces.pop() if pieces else b""

    return read_some


def end_to_end(headers: Headers, without: Iterable[bytes] = ()) -> Headers:
    """The headers that a proxy passes on. Ours are not among them, in either direction."""
    dropped = {*_HOP_BY_HOP, *without}
    for name, value in headers:
        if name.lower() == b"connection":
            dropped.update(option.strip() for option in value.lower().split(b","))
    return [each for each in headers if (name := each[0].lower()) not in dropped and not name.startswith(b"x-recentd-")]


async def _close(transport: httpx.AsyncHTTPTransport) -> None:
    with trio.move_on_after(1, shield=True):
        await transport.aclose()


def _refusal(error: Exception) -> Refusal:
    """It leaves out the error's text, which may quote a header."""
    if isinstance(error, httpx.ReadTimeout | httpx.WriteTimeout):
        message = f"the provider was silent for the limit of {limits.UPSTREAM_SILENCE_SECONDS:.0f} s"
        return Refusal(HTTPStatus.GATEWAY_TIMEOUT, "upstream_timeout", message)
    if is_untrusted(error):
        message = "the provider's certificate is not trusted; SSL_CERT_FILE can name a private authority"
    elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
        message = "cannot connect to the provider"
    else:
        message = f"the connection to the provider broke ({type(error).__name__})"
    return Refusal(HTTPStatus.BAD_GATEWAY, "upstream_failed", message)
