"""POSTing JSON to one URL."""

import ipaddress
import ssl
import urllib.request
from typing import Any

import httpx
import msgspec

from recentd.actors.config import StartupError
from recentd.actors.llm.error_replies import classify_error, error_in
from recentd.actors.llm.errors import EndpointFault
from recentd.actors.llm.exchange import Connection

# A reply may have this much for each token that was asked for: JSON escapes, and reasoning that is sent twice.
_BYTES_PER_TOKEN = 32
_ENVELOPE_BYTES = 32 * 1024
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
                "accept-encoding": "identity",  # so that the limit on the reply's size also limits memory
                "user-agent": "recentd",
                **headers,
            }
        )
        self._idle: list[Connection] = []
        try:
            self._proxy = _proxy_for(url)
            # Loading the certificates takes 50 ms. A context without them trusts nobody.
            self._tls = httpx.create_ssl_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            self._idle.append(self._new_connection())
        except ImportError:
            raise StartupError("a SOCKS proxy is set in the environment; install httpx[socks] to use it") from None
        except (ValueError, httpx.InvalidURL):
            raise StartupError("the proxy that is set in the environment is not a URL that can be used") from None
        except OSError as error:
            raise StartupError(f"cannot load the certificates of SSL_CERT_FILE or SSL_CERT_DIR: {error}") from None

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    async def post(self, payload: dict[str, Any], output_tokens: int) -> Any:
        """The decoded body of a successful reply, or None if that is not JSON. Raises ModelError."""
        request = httpx.Request("POST", self._url, headers=self._headers, content=msgspec.json.encode(payload))
        connection = self._idle.pop() if self._idle else self._new_connection()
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

    def _new_connection(self) -> Connection:
        return Connection(httpx.AsyncHTTPTransport(verify=self._tls, limits=_ONE_CONNECTION, proxy=self._proxy))

    def _explain(self, error: Exception) -> str:
        """A message for the user. It leaves out the error's text, which may quote what the server sent."""
        where = self._url.netloc.decode() + (" through the proxy" if self._proxy else "")
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"the certificate of {where} is not trusted; SSL_CERT_FILE can name a private authority"
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return f"cannot connect to {where} by {self._url.scheme}; check --llm-url, and that the server is running"
        return f"the connection to {where} broke ({type(error).__name__})"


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
