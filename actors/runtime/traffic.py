"""What all connections hold together, so that the daemon has one bound on it."""

import contextlib
from collections.abc import AsyncIterator

import attrs
import trio

from recentd.protocol import limits

_PAGES_AT_ONCE = 4


@attrs.define
class Traffic:
    connections: int = 0
    queued_bytes: int = 0  # of requests that are half received or unanswered
    unread_bytes: int = 0  # of replies that their clients have yet to take
    _pages: trio.Semaphore = attrs.Factory(lambda: trio.Semaphore(_PAGES_AT_ONCE))
    _room: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)

    @property
    def too_much_unread(self) -> bool:
        return self.unread_bytes > limits.MAX_UNREAD_BYTES

    def add_unread(self, size: int) -> None:
        self.unread_bytes += size
        if self._room and not self.too_much_unread:
            self._room.unpark_all()

    @contextlib.asynccontextmanager
    async def page_slot(self) -> AsyncIterator[None]:
        """Held while a page is read from the store. Its size is known only afterwards, so few are read at once."""
        async with self._pages:
            while self.too_much_unread:
                await self._room.park()
            yield
