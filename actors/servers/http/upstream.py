"""Calls to one provider. Each has a transport to itself, which is used again if its reply was read to the end."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import lru_cache, partial

import httpx
import trio

from recentd.actors.config import StartupError
from recentd.actors.llm.transport import is_loopback, transport_factory
from recentd.actors.servers.http import limits
from recentd.actors.servers.http.apis.providers import Provider
from recentd.actors.servers.http.errors import bad_request
from recentd.actors.servers.http.exchange import Exchange, Headers
from recentd.actors.servers.http.upstream_reply import UpstreamReply, refusal_for

_IDLE_TRANSPORTS = 32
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
        self._with_path = lru_cache(maxsize=16)(self._url.copy_with)  # httpx is slow to parse a URL
        self._new_transport = transport_factory(self._url)
        self._idle: list[httpx.AsyncHTTPTransport] = []

    async def aclose(self) -> None:
        while self._idle:
            await _close(self._idle.pop())

    async def send(self, exchange: Exchange, headers: Headers, body: bytes | None) -> UpstreamReply:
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
                raise refusal_for(error) from None
            raise
        return UpstreamReply(response, partial(self._release, transport))

    def _url_for(self, path: bytes, query: bytes) -> httpx.URL:
        base, _, base_query = self._url.raw_path.partition(b"?")
        path = self._provider.upstream_path(base.rstrip(b"/"), path) or b"/"
        query = b"&".join(filter(None, (base_query, query)))
        try:
            # A query may hold a credential, so it stays out of the cache.
            return self._url.copy_with(raw_path=path + b"?" + query) if query else self._with_path(raw_path=path)
        except httpx.InvalidURL:
            raise bad_request("the path is not valid in a URL") from None

    async def _release(self, transport: httpx.AsyncHTTPTransport, reusable: bool) -> None:
        if reusable and len(self._idle) < _IDLE_TRANSPORTS:
            self._idle.append(transport)
        else:
            await _close(transport)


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
