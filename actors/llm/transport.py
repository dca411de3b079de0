"""Reaching a provider as its SDK would: with the environment's proxy and certificates."""

import ipaddress
import ssl
import urllib.request
from collections.abc import Callable
from functools import partial

import httpx

from recentd.actors.config import StartupError

# Servers commonly drop a connection after five idle seconds; reusing one just then would look like an outage.
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=4.0)


def transport_factory(url: httpx.URL) -> Callable[[], httpx.AsyncHTTPTransport]:
    """Makes transports of one connection, so that each request in flight has its own. Raises StartupError.

    A shared httpx pool scans all its connections on every request, and leaks a slot when a queued request is cancelled.
    """
    try:
        # Loading the certificates takes 50 ms. A context without them trusts nobody.
        tls = httpx.create_ssl_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        factory = partial(httpx.AsyncHTTPTransport, verify=tls, limits=_ONE_CONNECTION, proxy=proxy_for(url))
        factory()  # a proxy that cannot be used fails here, and not at the first request
    except ImportError:
        raise StartupError("a SOCKS proxy is set in the environment; install httpx[socks] to use it") from None
    except (ValueError, httpx.InvalidURL):
        raise StartupError("the proxy that is set in the environment is not a URL that can be used") from None
    except OSError as error:
        raise StartupError(f"cannot load the certificates of SSL_CERT_FILE or SSL_CERT_DIR: {error}") from None
    return factory


def is_untrusted(error: BaseException) -> bool:
    """Whether a request failed because of the server's certificate."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    return isinstance(cause, ssl.SSLCertVerificationError)


def proxy_for(url: httpx.URL) -> str | None:
    if is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
