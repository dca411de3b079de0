"""What every actor may use."""

from typing import Protocol

import attrs

from recentd.actors.runtime.events import Monitor
from recentd.actors.search.indexer import Indexer
from recentd.actors.summarizer.interface import Summarizer
from recentd.actors.writer.actor import Writer
from recentd.protocol.errors import RecentdError
from recentd.protocol.policy import Policy
from recentd.protocol.requests import Request
from recentd.storage.store import Store


@attrs.frozen
class Services:
    default_policy: Policy
    store: Store  # for reads, in a thread; writes go through `writer`
    writer: Writer
    indexer: Indexer
    summarizer: Summarizer
    monitor: Monitor


class Call(Protocol):
    """A request and the way back to its caller. It is answered once, and answering never waits or fails."""

    @property
    def request(self) -> Request: ...

    @property
    def size(self) -> int:
        """Of the request, in bytes."""

    def answer(self, result: object) -> None: ...

    def fail(self, error: RecentdError) -> None: ...
