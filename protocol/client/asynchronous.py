"""The client for asyncio and trio. anyio is imported late, so that users of `Client` do not pay for it."""

import os
from pathlib import Path
from typing import Self

from recentd.protocol.address import find_socket
from recentd.protocol.client.operations import Operations, Subscription
from recentd.protocol.client.requester import RETRY_SECONDS, Requester
from recentd.protocol.replies import Event


class AsyncClient(Operations):
    """Connects on first use, and may be made outside an event loop. `async with` is optional.

    `socket` defaults to `RECENTD_SOCKET`, then to the daemon's own default. A daemon that goes away is waited for
    during `retry_for` seconds.
    """

    def __init__(self, socket: str | os.PathLike[str] | None = None, *, retry_for: float = RETRY_SECONDS) -> None:
        from recentd.protocol.client.pipeline import Pipeline

        self.socket = find_socket(socket)
        self._pipeline = Pipeline(self.socket)
        super().__init__(Requester(self.socket, self._pipeline, retry_for))

    def watch(self, conversation: str | None = None) -> "AsyncWatch":
        """The events of one conversation or of all, until the daemon stops."""
        return AsyncWatch(self.socket, conversation)

    async def aclose(self) -> None:
        self._requester.closed = True
        self._pipeline.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class AsyncWatch:
    """An async iterator of events. Inside `async with`, none that happens after entering is missed."""

    def __init__(self, path: Path, conversation: str | None) -> None:
        self._subscription = Subscription(path, conversation, timeout=0)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._subscription.events:
            if self._subscription.ended:
                raise StopAsyncIteration
            await self._read()
        return self._subscription.events.popleft()

    async def aclose(self) -> None:
        self._subscription.end()

    async def __aenter__(self) -> Self:
        while not self._subscription.confirmed:
            await self._read()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _read(self) -> None:
        import anyio

        await anyio.wait_readable(self._subscription.wire.socket)
        self._subscription.read()
