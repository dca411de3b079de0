"""POSTing JSON to one URL."""

import ipaddress
import ssl
import urllib.request
from typing import Any

import httpx
import msgspec
import trio

from recentd.actors.config import StartupError
from recentd.actors.summarizer.faults import error_in, fault_of
from recentd.actors.summarizer.interface import EndpointFault

# A reply may have this much for each token that was asked for: JSON escapes, and reasoning that is sent twice.
_BYTES_PER_TOKEN = 32
_ENVELOPE_BYTES = 32 * 1024
# Each chunk costs far more than its bytes. Some gateways send a few blank ones a second while the model works.
_FREE_CHUNKS = 1_024
_CHUNKS_PER_SECOND = 10
_BYTES_PER_CHUNK = 64
_CONNECT_SECONDS = 10.0
# Servers commonly drop a connection after five idle seconds; reusing one just then would look like an outage.
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=4.0)
_decode = msgspec.json.Decoder(float_hook=float).decode  # a number out of range spoils only its own field


class Endpoint:
    """Each request in flight has a transport to itself.

    A shared httpx pool scans all its connections on every request, and leaks a slot when a queued request is cancelled.
    """

    def __init__(self, url: httpx.URL, headers: dict[str, str]) -> None:
        self._url = url
        self._headers = httpx.Headers(
            {
                "host": url.netloc.decode(),
                "content-type": "application/json",
                "accept": "application/json",
                "accept-encoding": "identity",  # so that the size limit is one on memory
                "user-agent": "recentd",
                **headers,
            }
        )
        self._idle: list[httpx.AsyncHTTPTransport] = []
        try:
            self._proxy = _proxy_for(url)
            # Loading the certificates takes 50 ms. A context without them trusts nobody.
            self._tls = httpx.create_ssl_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._idle.append(self._new_transport())
        except ImportError:
            raise StartupError("a SOCKS proxy is set in the environment; install httpx[socks] to use it") from None
        except (ValueError, httpx.InvalidURL):
            raise StartupError("the proxy that is set in the environment is not a URL that can be used") from None
        except OSError as error:
            raise StartupError(f"cannot load the certificates of SSL_CERT_FILE or SSL_CERT_DIR: {error}") from None

    async def aclose(self) -> None:
        while self._idle:
            await _close(self._idle.pop())

    async def post(self, payload: dict[str, Any], output_tokens: int) -> Any:
        """The decoded body of a successful reply, or None if that is not JSON. Raises SummaryError."""
        transport = self._idle.pop() if self._idle else self._new_transport()
        try:
            response = await self._send(transport, msgspec.json.encode(payload))
            content = await _read(response, _ENVELOPE_BYTES + _BYTES_PER_TOKEN * output_tokens)
        except BaseException as error:
            await _close(transport)
            if isinstance(error, httpx.TransportError | OSError):
                raise EndpointFault(self._explain(error)) from None
            raise
        self._idle.append(transport)
        try:
            body = _decode(content)
        except (ValueError, RecursionError):
            body = None
        reported = error_in(body)
        if reported or not response.is_success:
            raise fault_of(response.status_code, response.headers, reported or body or content.decode(errors="replace"))
        return body

    def _new_transport(self) -> httpx.AsyncHTTPTransport:
        return httpx.AsyncHTTPTransport(verify=self._tls, limits=_ONE_CONNECTION, proxy=self._proxy)

    async def _send(self, transport: httpx.AsyncHTTPTransport, body: bytes) -> httpx.Response:
        request = httpx.Request(
            "POST",
            self._url,
            headers=self._headers,
            content=body,
            extensions={"timeout": {"connect": _CONNECT_SECONDS}},
        )
        return await transport.handle_async_request(request)

    def _explain(self, error: Exception) -> str:
        """Without the error's text, which may quote what the server sent."""
        where = self._url.netloc.decode() + (" through the proxy" if self._proxy else "")
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"the certificate of {where} is not trusted; SSL_CERT_FILE can name a private authority"
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return f"cannot connect to {where} by {self._url.scheme}; check --llm-url, and that the server is running"
        return f"the connection to {where} broke ({type(error).__name__})"


async def _read(response: httpx.Response, most: int) -> bytearray:
    """The body, of at most `most` bytes. A refused one raises, by its status if that is an error."""
    content, chunks, began, refusal = bytearray(), 0, trio.current_time(), ""
    if response.headers.get("content-encoding", "identity").lower() not in ("identity", ""):
        refusal = "the reply is compressed, which was not asked for"
    else:
        with trio.CancelScope() as reading:
            async for chunk in response.aiter_raw():
                content += chunk
                chunks += 1
                allowed = _FREE_CHUNKS + _CHUNKS_PER_SECOND * (trio.current_time() - began)
                if len(content) > most:
                    refusal = f"the reply is larger than the {most >> 10} KiB that its output limit allows"
                elif chunks > allowed + len(content) // _BYTES_PER_CHUNK:
                    refusal = "the reply comes in too many small chunks"
                if refusal:
                    reading.cancel()  # unlike `break`, this unwinds httpx's nested generators
                await trio.lowlevel.cancel_shielded_checkpoint()  # one read from the socket can hold 10,000 chunks
    if refusal and not response.is_success:
        raise fault_of(response.status_code, response.headers, content.decode(errors="replace"))
    if refusal:
        raise EndpointFault(refusal)
    return content


async def _close(transport: httpx.AsyncHTTPTransport) -> None:
    with trio.move_on_after(1, shield=True):
        await transport.aclose()


def _proxy_for(url: httpx.URL) -> str | None:
    if _is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
