"""One HTTP connection to a model, read so that no reply can fill memory or block the event loop."""

from functools import partial
from typing import Any

import httpx
import trio

from recentd.actors.llm.error_replies import classify_error
from recentd.actors.llm.errors import EndpointFault

_CONNECT_SECONDS = 10.0
# httpx parses all that one read gave it before it lets another task run, and headers only once it has them all.
_READ_BYTES = 2_048
_MAX_HEADER_BYTES = 16 * 1024
# Each chunk costs far more than its bytes. Some gateways send a few blank ones a second while the model works.
_FREE_CHUNKS = 1_024
_CHUNKS_PER_SECOND = 10
_BYTES_PER_CHUNK = 64


class Connection:
    def __init__(self, transport: httpx.AsyncHTTPTransport) -> None:
        self._transport = transport
        self._header_bytes: int | None = None  # read so far, while the headers are awaited

    async def exchange(self, request: httpx.Request, max_bytes: int) -> tuple[httpx.Response, bytearray]:
        """The reply and its body, of at most `max_bytes` bytes. Raises ModelError for a reply that is refused."""
        request.extensions = {"timeout": {"connect": _CONNECT_SECONDS}, "trace": self._trace}
        self._header_bytes = 0
        response = await self._transport.handle_async_request(request)
        self._header_bytes = None
        return response, await _body(response, max_bytes)

    async def aclose(self) -> None:
        with trio.move_on_after(1, shield=True):
            await self._transport.aclose()

    async def _trace(self, event: str, info: dict[str, Any]) -> None:
        """httpx has no setting for either limit, but shows each new stream to this hook."""
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            stream = info["return_value"]
            stream.read = partial(self._read, stream.read)

    async def _read(self, read: Any, max_bytes: int, timeout: float | None = None) -> bytes:
        data: bytes = await read(min(max_bytes, _READ_BYTES), timeout)
        if self._header_bytes is not None:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                raise EndpointFault(f"the reply's headers are larger than {_MAX_HEADER_BYTES >> 10} KiB")
        return data


async def _body(response: httpx.Response, max_bytes: int) -> bytearray:
    """The body, of at most `max_bytes` bytes. A refused one raises, by its status if that is an error."""
    content, chunks, began, refusal = bytearray(), 0, trio.current_time(), ""
    if response.headers.get("content-encoding", "identity").lower() not in ("identity", ""):
        refusal = "the reply is compressed, which was not asked for"
    else:
        with trio.CancelScope() as reading:
            async for chunk in response.aiter_raw():
                content += chunk
                chunks += 1
                allowed = _FREE_CHUNKS + _CHUNKS_PER_SECOND * (trio.current_time() - began)
                if len(content) > max_bytes:
                    refusal = f"the reply is larger than the {max_bytes >> 10} KiB that its output limit allows"
                elif chunks > allowed + len(content) // _BYTES_PER_CHUNK:
                    refusal = "the reply comes in too many small chunks"
                if refusal:
                    reading.cancel()  # unlike `break`, this unwinds httpx's nested generators
    if refusal and not response.is_success:
        raise classify_error(response.status_code, response.headers, content.decode(errors="replace"))
    if refusal:
        raise EndpointFault(refusal)
    return content
