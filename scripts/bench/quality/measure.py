"""What the quality measures share: the baseline, the tally, and a conversation to measure in."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs

from recentd.actors.compaction.tokens import REQUEST_FRAMING
from recentd.protocol import Client, Conversation


@attrs.define
class Figure:
    name: str
    cases: int = 0
    sliding: int = 0
    recentd: int = 0

    def count(self, *, sliding: bool, recentd: bool) -> None:
        self.cases += 1
        self.sliding += sliding
        self.recentd += recentd


def sliding_window(tokens: Sequence[int], system: int, budget: int) -> list[int]:
    """The indexes of the `system` leading messages, and of as many of the newest as fit beside them."""
    spare = budget - REQUEST_FRAMING - sum(tokens[:system])
    start = len(tokens)
    while start > system and (spare := spare - tokens[start - 1]) >= 0:
        start -= 1
    return [*range(system), *range(start, len(tokens))]


@contextmanager
def temporary_conversation(client: Client, **policy: object) -> Iterator[Conversation]:
    chat = client.conversation(f"quality-{uuid.uuid4().hex}")
    chat.configure(**policy)
    yield chat
    chat.delete()


def wait_for_summary(chat: Conversation) -> None:
    """Lets a summary finish, as it would while a real model writes its reply, so that runs repeat."""
    while chat.status().gauge.job:
        time.sleep(0.002)
