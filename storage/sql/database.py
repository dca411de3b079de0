"""What the store needs from a database. SQLite and PostgreSQL differ only behind this."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from queue import SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from msgspec.structs import replace

from recentd.storage.records import ConversationBackoff, Settings
from recentd.storage.store import ScrubProgress

Row = tuple[Any, ...]
G = TypeVar("G", Settings, ConversationBackoff)

# In a batch, `ROWS(bigint, float8, text, bytea)` stands for a VALUES list with columns of those types.
ROWS = re.compile(r"ROWS\(([^)]*)\)")


class Session(Protocol):
    """One connection, for the length of a read or a transaction.

    Statements run in order, but may be held back until a result is iterated or the session ends. So run every query
    first and read the results afterwards: on PostgreSQL that is one round trip.
    """

    @property
    def postgres(self) -> bool: ...

    @property
    def server_start(self) -> int:
        """Differs after a failover or a restart of the server, either of which may have lost writes. 0 on SQLite.

        Versions, generations and epochs are XORed with it on their way in and out. So whatever a daemon or a client
        remembers from before (a window, a running job, an index batch, a cursor) no longer matches.
        """

    def execute(self, sql: str, *parameters: object) -> Iterable[Row]:
        """Runs one statement, in which each `?` is a parameter."""

    def batch(self, sql: str, rows: Sequence[Row]) -> Iterable[Row]:
        """Runs a statement over `rows`, which hold no None: not at all if there are none, and perhaps in parts."""


def xor_generation(record: G, session: Session) -> G:
    """Converts the record's generation to its stored form, or back. `Session.server_start` says why."""
    return replace(record, generation=record.generation ^ session.server_start)


class Transaction(Session, Protocol):
    def lock(self, names: Collection[str], conversations: Collection[int]) -> None:
        """Locks these until the transaction ends. To avoid deadlocks, call it once, before any other statement."""

    def new_ids(self, count: int) -> Iterable[Row]:
        """Conversation ids that were never used, one to a row."""


class Database(Protocol):
    @property
    def shared(self) -> bool: ...

    @property
    def address(self) -> str: ...

    @property
    def now_sql(self) -> str:
        """SQL for the clock that leases run on, in seconds."""

    @property
    def holder_connected_sql(self) -> str:
        """SQL: whether the daemon that holds the lease of the conversation `c` is still connected."""

    def read(self, *, snapshot: bool = False) -> AbstractContextManager[Session]:
        """With `snapshot`, every statement sees the same state."""

    def write(self, *, erasing: bool = False) -> AbstractContextManager[Transaction]:
        """Commits durably on a normal exit. With `erasing`, `scrub` has work to do afterwards."""

    def scrub(self) -> ScrubProgress: ...

    def close(self) -> None: ...


class _Connection(Protocol):
    def usable(self) -> bool: ...

    def close(self) -> None: ...


C = TypeVar("C", bound=_Connection)


class Pool(Generic[C]):
    """At most `size` connections, made on demand. An exception closes the one in use, which rolls it back."""

    def __init__(self, connect: Callable[[], C], size: int) -> None:
        self._connect = connect
        self._slots: SimpleQueue[int] = SimpleQueue()  # a semaphore, at a tenth of the cost
        for slot in range(size):
            self._slots.put(slot)
        self._idle: list[C] = []

    @contextmanager
    def connection(self) -> Iterator[C]:
        slot = self._slots.get()
        try:
            connection = self._take()
            try:
                yield connection
            except BaseException:
                connection.close()
                raise
            self._idle.append(connection)
        finally:
            self._slots.put(slot)

    def _take(self) -> C:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._connect()
            if connection.usable():
                return connection
            connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
