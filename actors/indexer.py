"""Search and recall, and the background task that keeps the index close behind the messages."""

import trio

from recentd.actors.writer import Writer
from recentd.protocol.replies import Hit
from recentd.storage.records import Entry, Head
from recentd.storage.store import Store


class Indexer:
    def __init__(self, store: Store, writer: Writer) -> None:
        self._store = store
        self._writer = writer

    def note(self, head: Head, last: int) -> None:
        """Call after every append."""

    async def run(self) -> None:
        await trio.sleep_forever()

    async def search(self, head: Head, last: int, query: str, limit: int) -> list[Hit]:
        raise NotImplementedError

    async def recall(self, head: Head, last: int, query: str, before: int, max_tokens: int) -> list[Entry]:
        raise NotImplementedError
