"""Accepts clients on the socket, and gives each its own connection task."""

import contextlib
import socket

import trio

from recentd.actors.router import Router
from recentd.actors.runtime.events import log
from recentd.actors.servers.unix.connection import Connection
from recentd.actors.servers.unix.outbox import error_reply
from recentd.protocol.errors import Overloaded
from recentd.protocol.frames import encode_frame

_DRAIN_SECONDS = 2.0


class Listener:
    def __init__(self, router: Router, max_connections: int) -> None:
        self._router = router
        self._max_connections = max_connections
        self._connections: set[Connection] = set()

    async def run(self, server: socket.socket) -> None:
        await trio.serve_listeners(self._serve, [trio.SocketListener(trio.socket.from_stdlib_socket(server))])

    async def drain(self) -> None:
        """Gives clients a moment to take the replies that are still theirs."""
        with trio.move_on_after(_DRAIN_SECONDS):
            for connection in list(self._connections):
                await connection.drained()

    async def _serve(self, stream: trio.SocketStream) -> None:
        # A plain socket, because a reply is written by the task that makes it, which must not wait.
        with socket.socket(fileno=stream.socket.detach()) as client:
            client.setblocking(False)
            if self._router.traffic.connections >= self._max_connections:
                refusal = Overloaded(f"the daemon is at its limit of {self._max_connections:,} connections")
                with contextlib.suppress(OSError):
                    client.send(encode_frame(error_reply(None, refusal)))
                return
            connection = Connection(client, self._router)
            self._connections.add(connection)
            self._router.traffic.connections += 1
            try:
                await connection.run()
            except Exception:
                log.exception("connection crashed")
            finally:
                self._connections.remove(connection)
                self._router.traffic.connections -= 1
                trio.lowlevel.notify_closing(client)
