"""The operations on the daemon as a whole."""

import builtins
from collections import deque
from pathlib import Path
from typing import Any

from msgspec.msgpack import Decoder

from recentd.protocol.client.conversation import AsyncConversation, decode_hits, decode_status
from recentd.protocol.client.packing import pack_request
from recentd.protocol.client.requester import Requester, unreachable
from recentd.protocol.client.wire import NotSent, Wire, as_exception
from recentd.protocol.errors import BadRequest
from recentd.protocol.replies import Event, Hit, Names, StatusResult

_names = Decoder(Names).decode
_plain = Decoder(dict[str, Any]).decode


class Operations:
    def __init__(self, requester: Requester) -> None:
        self._requester = requester

    def conversation(self, name: str) -> AsyncConversation:
        return AsyncConversation(self._requester, name)

    async def status(self) -> StatusResult:
        """The daemon's version, counters and breaker."""
        return decode_status(await self._requester.request("status"))

    async def list(self, prefix: str = "", *, owner: str | None = None) -> builtins.list[str]:
        """The names of all conversations that start with `prefix`, in order; with `owner`, only of that one's."""
        names: builtins.list[str] = []
        while True:
            after = names[-1] if names else None
            page = _names(await self._requester.request("list", conversation=prefix or None, owner=owner, after=after))
            names += page.names
            if not page.more:
                return names

    async def search(self, query: str, *, owner: str, limit: int | None = None) -> builtins.list[Hit]:
        """The messages of all of an owner's conversations that best match plain text."""
        return decode_hits(await self._requester.request("search", owner=owner, query=query, limit=limit)).hits

    async def call(self, op: str, /, **fields: Any) -> dict[str, Any]:
        """Any request, with plain data in and out. It is retried like the others; cursors are left to the caller."""
        if op == "watch":
            raise BadRequest("`watch` is a stream of events and has no single result")
        return _plain(await self._requester.request(op, **fields))


class Subscription:
    """A `watch` request on a connection of its own. Its owner waits for the socket; this reads it."""

    def __init__(self, path: Path, conversation: str | None, timeout: float | None) -> None:
        self.events: deque[Event] = deque()
        self.confirmed = self.ended = False
        self._path = path
        frame = pack_request({"id": 1, "op": "watch", "conversation": conversation})
        try:
            self.wire = Wire(path, timeout)
            self.wire.socket.sendall(frame)
        except (NotSent, OSError) as failure:
            raise unreachable(path, failure.__cause__ or failure) from None

    def read(self) -> None:
        try:
            replies = self.wire.receive()
        except BlockingIOError:
            return
        except OSError as error:
            self.end()
            if not self.confirmed:
                raise unreachable(self._path, error) from None
            return
        for reply in replies:
            if reply.error:
                self.end()
                raise as_exception(reply.error)
            self.confirmed = True
            if reply.event:
                self.events.append(reply.event)

    def end(self) -> None:
        self.ended = True
        self.wire.interrupt()
