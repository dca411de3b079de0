"""All that differs between a store that this daemon has to itself, and one that other daemons write to as well."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial

import attrs
import trio

from recentd.actors.conversation.loading import VersionConflict
from recentd.actors.runtime import threads
from recentd.actors.writer.actor import Writer
from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.storage.changes import LEASE_SECONDS, Check
from recentd.storage.records import Head
from recentd.storage.store import Store

_SWEEP_SECONDS = 5.0


@attrs.frozen
class ExclusiveStore:
    """Memory is right, unless a write failed or a fork created the conversation."""

    _store: Store
    _writer: Writer
    backlog_appears = False  # whether a backlog flag can be set behind this daemon's back

    async def verify(self, head: Head, *, in_doubt: bool) -> bool:
        """Raises VersionConflict unless `head` is the stored one. Returns False if that could not be checked."""
        if in_doubt or not head.id:
            try:
                stored = await threads.read(partial(self._store.head, head.name))
            except StorageFailed:
                return False  # on a disk that cannot even be read, memory is all there is
            if (stored or Head(head.name)) != head:
                raise VersionConflict
        return True

    def after_load(self, name: str) -> None:
        """Nobody else can have changed it."""

    async def keep_lease(self, renew: Callable[[], Awaitable[object]]) -> None:
        """A lease lasts as long as the process."""

    async def maintain_files(self) -> None:
        await self._writer.files.repair(create_missing=True)


@attrs.frozen
class SharedStore:
    """Any conversation may have changed at any time, and any other daemon may die."""

    _writer: Writer
    backlog_appears = True

    async def verify(self, head: Head, *, in_doubt: bool) -> bool:
        if not await self._writer.commit(Check(head)):
            raise VersionConflict
        return True

    def after_load(self, name: str) -> None:
        self._writer.files.mark_outdated(name)

    async def keep_lease(self, renew: Callable[[], Awaitable[object]]) -> None:
        # Losing the lease wastes a request at worst: the commit of a memo checks the version on its own.
        while True:
            await trio.sleep(LEASE_SECONDS / 3)
            with contextlib.suppress(StorageFailed, Unavailable):
                await renew()

    async def maintain_files(self) -> None:
        """A daemon has files only for the conversations that it has served, and another may change those."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(self._writer.files.repair, create_missing=False))
            while True:
                await self._writer.files.sweep()
                await trio.sleep(_SWEEP_SECONDS)


Sharing = ExclusiveStore | SharedStore


def sharing_of(store: Store, writer: Writer) -> Sharing:
    return SharedStore(writer) if store.shared else ExclusiveStore(store, writer)
