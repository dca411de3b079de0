"""Listens on the HTTP port, gives each client its own connection task, and lets replies finish at the end."""

import contextlib
import ipaddress
import socket
from collections.abc import AsyncIterator

import trio

from recentd.actors.config import Config, StartupError
from recentd.actors.router import Router
from recentd.actors.runtime.events import log
from recentd.actors.runtime.traffic import Traffic
from recentd.actors.servers.http import limits
from recentd.actors.servers.http.access import Access
from recentd.actors.servers.http.connection import Connection
from recentd.actors.servers.http.errors import overloaded
from recentd.actors.servers.http.gateway import open_gateway
from recentd.actors.servers.http.routes import Routes
from recentd.protocol.limits import MAX_CONNECTIONS

_LINGERING_REFUSALS = 16  # past the limit of connections; any more are closed with no answer


@contextlib.asynccontextmanager
async def serve_http(config: Config, router: Router, max_connections: int) -> AsyncIterator[str]:
    """Yields the URL. On leaving, the replies under way get a while to finish. Raises StartupError."""
    with _bound(config) as sock:
        host, port = sock.getsockname()[:2]
        beyond_loopback = not ipaddress.ip_address(host).is_loopback
        access = Access(config.http_token, beyond_loopback, single_user=config.http_scope == "single")
        if access.beyond_loopback and access.token is None:
            raise StartupError(f"listening on {host} needs a token: set RECENTD_HTTP_TOKEN or --http-token-file")
        sock.listen(MAX_CONNECTIONS)
        listener = trio.SocketListener(trio.socket.socket(fileno=sock.detach()))
    async with listener, open_gateway(config, router, port) as gateway, trio.open_nursery() as connections:
        server = _Server(Routes(access, router, gateway), router.traffic, max_connections)
        async with trio.open_nursery() as accepting:
            accepting.start_soon(server.accept, listener, connections)
            yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            accepting.cancel_scope.cancel()
        await listener.aclose()
        server.stop()
        connections.cancel_scope.relative_deadline = limits.DRAIN_SECONDS


def _bound(config: Config) -> socket.socket:
    host, port = config.http_host.strip("[]"), config.http_port
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((host, port))
    except (OSError, TypeError) as error:
        sock.close()
        raise StartupError(f"cannot listen on {host}:{port}: {getattr(error, 'strerror', error)}") from None
    return sock


class _Server:
    def __init__(self, routes: Routes, traffic: Traffic, max_connections: int) -> None:
        self._routes = routes
        self._traffic = traffic
        self._max_connections = max_connections
        self._connections: set[Connection] = set()
        self._stopping = False

    async def accept(self, listener: trio.SocketListener, connections: trio.Nursery) -> None:
        await trio.serve_listeners(self._serve, [listener], handler_nursery=connections)

    def stop(self) -> None:
        self._stopping = True
        for connection in self._connections:
            connection.stop()

    async def _serve(self, stream: trio.SocketStream) -> None:
        with socket.socket(fileno=stream.socket.detach()) as client:
            client.setblocking(False)
            excess = self._traffic.connections - self._max_connections
            if self._stopping or excess >= _LINGERING_REFUSALS:
                return
            connection = Connection(client, self._routes, self._traffic)
            self._connections.add(connection)
            self._traffic.connections += 1
            try:
                if excess >= 0:
                    await connection.turn_away(overloaded(f"{self._max_connections:,} connections"))
                else:
                    await connection.run()
            except Exception:
                log.exception("connection crashed")
            finally:
                self._connections.remove(connection)
                self._traffic.connections -= 1
                trio.lowlevel.notify_closing(client)
