"""The store interface. Every method blocks; reads may run in several threads beside one `commit`.

A method raises StorageFailed on a disk error, and Unavailable when the database cannot be reached.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from recentd.protocol.replies import JobRecord, Listing
from recentd.storage.changes import AnyWrite, WriteResult
from recentd.storage.past import P, Past
from recentd.storage.records import BreakerState, Entry, Head, Indexed, Memo, Receipt, Stored
from recentd.storage.search.records import OwnerIndexed, Unembedded, VectorBlock

ScrubProgress = Literal["done", "more", "blocked"]


class CannotOpen(Exception):
    """The store is damaged, newer than this program or out of reach. The message is one line that names it."""


class Match(NamedTuple):
    head: Head
    length: int  # how many messages it shares


class Store(Protocol):
    @property
    def shared(self) -> bool:
        """Whether other daemons write to it too."""

    @property
    def address(self) -> str:
        """Where it is, safe to log."""

    def commit(self, writes: Sequence[AnyWrite]) -> list[WriteResult]:
        """Applies all of `writes` durably, or none. Returns the result of each, in order."""

    def scrub(self) -> ScrubProgress:
        """Removes some of an abandoned draft, or of what erased data left on disk. Another reader can block it."""

    def load(self, name: str) -> Stored | None: ...

    def head(self, name: str) -> Head | None:
        """The head that `load` would give."""

    def heads(self, after: int, limit: int) -> list[Head]:
        """Of the conversations with an id above `after`, in the order of their ids."""

    def entries(self, conversation: int, first: int, last: int, *, max_bytes: int, newest: bool = False) -> list[Entry]:
        """Messages `first..last`, in order, up to and including the one that passes `max_bytes`.

        With `newest`, the bytes are counted back from `last`.
        """

    def displaced(self, conversation: int, skip: int, limit: int, *, max_bytes: int) -> tuple[list[Entry], bool]:
        """A page of what `sync` replaced, in the order of its replacing, and whether there is more."""

    def memo(self, conversation: int, through: int) -> Memo | None:
        """The newest memo that covers nothing past `through`."""

    def memos(self, conversation: int, after: int, limit: int) -> list[Memo]:
        """Memos with `covered` above `after`, oldest first."""

    def tokens(self, conversation: int, first: int) -> int:
        """The sum over the messages from `first` on."""

    def receipt(self, conversation: int, key: bytes) -> Receipt | None: ...

    def past_part(self, conversation: int, kind: type[P], at: int) -> P | None:
        """The replaced part of this kind that held when `at` was the last message."""

    def all_past(self, conversation: int) -> Iterator[Past]: ...

    def secret(self) -> bytes:
        """Random, made with the store, and the same for every daemon. It keys the gateway's hashes."""

    def longest_match(self, hashes: Sequence[bytes], name_prefix: str) -> Match | None:
        """The conversation that has the longest of the prefixes with these hashes."""

    def shared_length(self, conversation: int, hashes: Sequence[bytes]) -> int: ...

    def jobs(self, conversation: int, limit: int) -> list[JobRecord]:
        """Newest first. A record left running by a daemon that died reads as `interrupted`."""

    def listings(self, prefix: str, after: str | None, limit: int, owner: str | None = None) -> list[Listing]:
        """Conversations whose names start with `prefix`, in code point order."""

    def backlog(self) -> list[str]:
        """The conversations flagged for catch-up whose lease nobody holds."""

    def heads_of(self, conversations: Sequence[int]) -> list[Head]:
        """Of those that exist among these ids."""

    def indexed(self, conversation: int, terms: Sequence[str]) -> Indexed:
        """Which messages the search index covers, and its postings for `terms`."""

    def owners(self, conversations: Sequence[int]) -> dict[int, bytes]:
        """The hash of the owner, for each of these that has one."""

    def owner_indexed(self, owner: bytes, terms: Sequence[str]) -> OwnerIndexed:
        """The conversations of the owner with this hash, what their index covers, and its postings for `terms`."""

    def unembedded(self, model: str, conversations: Sequence[int]) -> list[Unembedded]:
        """Those of these whose newest messages have no vector from `model`."""

    def vectors(self, model: str, ranges: Sequence[tuple[int, int, int]]) -> list[VectorBlock]:
        """The blocks that start in any of `ranges`, each a conversation with a first and a last seq."""

    def index_needs_sweep(self) -> bool:
        """Whether an IndexSweep has anything to do."""

    def breaker_state(self) -> BreakerState:
        """The state of the circuit breaker that this daemon last saved."""

    def close(self) -> None: ...
