"""A provider's reply, read as it arrives, and our own error where there is none."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import httpx
import trio

from recentd.actors.llm.transport import is_untrusted
from recentd.actors.servers.http import limits
from recentd.actors.servers.http.errors import Refusal
from recentd.actors.servers.http.shortcut import Write, shortcut_on

_DEADLINE_SLACK = 0.001  # moving the deadline for every chunk would cost a tenth of relaying it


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

    async def pass_on(self, write: Write) -> None:
        """Gives `write` the whole body, each piece as it arrives. Raises Refusal."""
        if self._peeked:
            await write(bytes(self._peeked))
        silence = limits.UPSTREAM_SILENCE_SECONDS
        scope, renew_at = trio.move_on_after(silence), 0.0

        def write_and_renew(chunk: bytes) -> Awaitable[None]:
            nonlocal renew_at
            if (now := time.monotonic()) > renew_at:
                scope.relative_deadline, renew_at = silence, now + silence * _DEADLINE_SLACK
            return write(chunk)

        with scope, shortcut_on(self._network, write_and_renew) as shortcut:
            while chunk := await self._receive():
                shortcut.note_decoded(chunk)
                await write_and_renew(chunk)
        if scope.cancelled_caught:
            raise refusal_for(httpx.ReadTimeout(""))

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
            raise refusal_for(error) from None


def refusal_for(error: Exception) -> Refusal:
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
