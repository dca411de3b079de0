"""The search index: its tables, and the hooks that keep it in step inside the store's transactions.

The store itself keeps `conversations.indexed` (the last seq in the index) and `conversations.epoch`.
"""

from collections.abc import Sequence

from recentd.storage.database import Session
from recentd.storage.records import Entry, IndexBatch


def statements(postgres: bool) -> list[str]:
    """The statements that create the index."""
    return []


def add(session: Session, batches: Sequence[IndexBatch]) -> None:
    """Adds batches that passed the `epoch` and `after` check, each of another conversation."""


def truncate(session: Session, conversation: int, keep: int, indexed: int) -> None:
    """Drops messages `keep + 1..indexed`, while they are still in `messages`."""


def replace(session: Session, conversation: int, entries: Sequence[Entry], indexed: int) -> None:
    """Follows messages that are about to be overwritten in place by `entries`."""


def erase(session: Session, conversations: Sequence[int]) -> None:
    """Leaves no trace of these conversations, while their rows are still in the other tables."""
