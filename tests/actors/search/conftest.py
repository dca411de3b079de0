import pytest
import trio

from recentd.actors.runtime import threads
from recentd.protocol.errors import StorageFailed
from tests.support.writes import commit


class DirectWriter:
    def __init__(self, store):
        self.store = store
        self.idle_seconds = 60.0
        self.disk_full = False
        self.seconds = 0.0  # that a commit takes
        self.writes = []

    async def commit(self, write):
        await trio.sleep(self.seconds)
        if self.disk_full:
            raise StorageFailed("full")
        self.writes.append(write)
        return commit(self.store, write)


@pytest.fixture
def writer(store, monkeypatch):
    async def read_here(work):  # a virtual clock does not wait for threads
        await trio.lowlevel.checkpoint()
        return work()

    monkeypatch.setattr(threads, "read", read_here)
    monkeypatch.setattr(threads, "search", read_here)
    return DirectWriter(store)
