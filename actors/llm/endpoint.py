"""POSTing JSON to one URL."""

from typing import Any

import httpx
import msgspec

from recentd.actors.llm.error_replies import classify_error, error_in
from recentd.actors.llm.errors import EndpointFault
from recentd.actors.llm.exchange import Connection
from recentd.actors.llm.transport import is_untrusted, proxy_for, transport_factory

# A reply may have this much for each token that was asked for: JSON escapes, and reasoning that is sent twice.
_BYTES_PER_TOKEN = 32
_ENVELOPE_BYTES = 32 * 1024
_decode = msgspec.json.Decoder(float_hook=float).decode  # a number out of range spoils only its own field


class Endpoint:
    """Each request in flight has a transport to itself."""

    def __init__(self, url: httpx.URL, headers: dict[str, str]) -> None:
        self._url = url
        self._headers = httpx.Headers(
            {
                "host": url.netloc.decode(),
                "content-type": "application/json",
                "accept": "application/json",
                "accept-encoding": "identity",  # so that the limit on the reply's size also limits memory
                "user-agent": "recentd",
                **headers,
            }
        )
        self._idle: list[Connection] = []
        self._new_transport = transport_factory(url)
        self._proxy = proxy_for(url)

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def post(self, payload: dict[str, Any], output_tokens: int) -> Any:
        """The decoded body of a successful reply, or None if that is not JSON. Raises ModelError."""
        request = httpx.Request("POST", self._url, headers=self._headers, content=msgspec.json.encode(payload))
        connection = self._idle.pop() if self._idle else Connection(self._new_transport())
        try:
            response, content = await connection.exchange(request, _ENVELOPE_BYTES + _BYTES_PER_TOKEN * output_tokens)
        except BaseException as error:
            await connection.aclose()
            if isinstance(error, httpx.TransportError | OSError):
                raise EndpointFault(self._explain(error)) from None
            raise
        self._idle.append(connection)
        try:
            body = _decode(content)
        except (ValueError, RecursionError):
            body = None
        reported = error_in(body)
        if reported or not response.is_success:
            raise classify_error(
                response.status_code, response.headers, reported or body or content.decode(errors="replace")
            )
        return body

    def _explain(self, error: Exception) -> str:
        """A message for the user. It leaves out the error's text, which may quote what the server sent."""
        where = self._url.netloc.decode() + (" through the proxy" if self._proxy else "")
        if is_untrusted(error):
            return f"the certificate of {where} is not trusted; SSL_CERT_FILE can name a private authority"
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return f"cannot connect to {where} by {self._url.scheme}; check --llm-url, and that the server is running"
        return f"the connection to {where} broke ({type(error).__name__})"
