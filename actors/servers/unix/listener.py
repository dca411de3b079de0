"""The listener: accepts clients on the socket, and gives each its own connection task."""

import contextlib
import socket

import trio

from recentd.actors.router import Router
from recentd.actors.runtime.events import log
from recentd.actors.servers.unix.connection import Connection
from recentd.actors.servers.unix.outbox import error_reply
from recentd.protocol.errors import Overloaded
from recentd.protocol.frames import encode_frame

_ACCEPT_RETRY_SECONDS = 0.1
_DRAIN_SECONDS = 2.0


class Listener:
    def __init__(self, router: Router, max_connections: int) -> None:
        self._overview = router
        self._max_connections = max_connections
        self._connections: set[Connection] = set()

    async def run(self, server: socket.socket) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await trio.lowlevel.wait_readable(server)
                try:
                    while True:
                        self._admit(server.accept()[0], nursery)
                except BlockingIOError:
                    pass
                except OSError as error:
                    log.warning("cannot accept", extra={"fields": {"error": error.strerror}})
                    await trio.sleep(_ACCEPT_RETRY_SECONDS)

    async def drain(self) -> None:
        """Gives clients a moment to take the replies that are still theirs."""
        with trio.move_on_after(_DRAIN_SECONDS):
            for connection in list(self._connections):
                await connection.drained()

    def _admit(self, client: socket.socket, nursery: trio.Nursery) -> None:
        client.setblocking(False)
        if self._overview.traffic.connections < self._max_connections:
            self._overview.traffic.connections += 1
            nursery.start_soon(self._serve, client)
            return
        refusal = Overloaded(f"the daemon is at its limit of {self._max_connections:,} connections")
        with client, contextlib.suppress(OSError):
            client.send(encode_frame(error_reply(None, refusal)))

    async def _serve(self, client: socket.socket) -> None:
        connection = Connection(client, self._overview)
        self._connections.add(connection)
        try:
            await connection.run()
        except Exception:
            log.exception("connection crashed")
        finally:
            self._connections.remove(connection)
            self._overview.traffic.connections -= 1
            trio.lowlevel.notify_closing(client)
            client.close()
