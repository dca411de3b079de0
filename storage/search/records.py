"""What search reads from the store."""

from typing import NamedTuple


class Member(NamedTuple):
    """One of the conversations that a search covers."""

    id: int
    name: str
    last: int
    epoch: int = 0
    updated: float = 0.0


class Run(NamedTuple):
    """Consecutive messages of one conversation, in a span of its owner's index."""

    conversation: int
    first: int
    messages: int
    traits: bytes  # two for each message, but none for a last one of which the run has only a piece


class OwnerSpan(NamedTuple):
    runs: list[Run]
    postings: dict[str, set[int]]  # term: the messages that hold it, numbered from 1 through the runs


class OwnerIndexed(NamedTuple):
    members: list[Member]  # oldest first
    spans: list[OwnerSpan]  # they may have runs of conversations that have another owner by now


class VectorBlock(NamedTuple):
    """The vectors of the messages `first..last`: a signed byte for each dimension."""

    conversation: int
    first: int
    last: int
    body: bytes


class Unembedded(NamedTuple):
    """A conversation whose messages `after + 1 .. last` have no vectors."""

    conversation: int
    epoch: int
    after: int
    last: int
