"""Keeping a conversation in step with a framework that holds the whole history in objects of its own.

Each object is sent as a chat message with a label that leads back to it, so the model gets that very object unless
the daemon had to change it. Only the objects that are new, or in the context, are converted.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Generic, TypeVar

import msgspec

from recentd.protocol import AsyncConversation, Conflict, NotFound, RecentdError
from recentd.protocol.client.packing import UNENCODABLE, pack_message
from recentd.protocol.limits import MAX_QUERY_CHARS
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.editing import comparable
from recentd.protocol.policy import Policy

T = TypeVar("T")

_ATTEMPTS = 5
_encode = msgspec.msgpack.Encoder(enc_hook=repr).encode


class Translation(ABC, Generic[T]):
    """One list of messages, on its way to the daemon and back."""

    def __init__(self, originals: Sequence[T]) -> None:
        self.originals = originals
        self._sent: dict[int, Message] = {}

    @abstractmethod
    def to_chat(self, original: T) -> Message: ...

    @abstractmethod
    def contents(self) -> Iterable[object]:
        """For each original, all that `to_chat` reads of it. It runs for every message of every call."""

    async def fit(self, chat: AsyncConversation, policy: Mapping[str, object]) -> list[Message]:
        """Makes the originals the conversation's history, and returns its context."""
        query = recall_query(await chat.configure(**policy), map(self.sent, self._backwards()))
        try:
            fingerprints = tuple(map(hash, map(_encode, self.contents())))
        except UNENCODABLE:
            fingerprints = tuple(map(hash, map(repr, self.contents())))
        for _ in range(_ATTEMPTS):
            context = await chat.sync_packed(fingerprints, lambda at: pack_message(self.sent(at), at), query=query)
            # While this call waited for a summary, a parallel run may have synced its own list.
            if context.seq == len(self.originals) and self.owns(context.messages):
                return context.messages
        raise Conflict(f"other runs keep rewriting the conversation {chat.name!r}; give each run one of its own")

    async def store_rest(self, chat: AsyncConversation) -> None:
        """Stores what a run added after its last model call. Not a sync: the originals may lack the system prompt."""
        with suppress(NotFound, Conflict):  # it is deleted, or a later run has synced
            seq = (await chat.status()).gauge.seq
            for last in (await chat.history(after=max(0, seq - 1), limit=1)).entries:
                ends = (at + 1 for at in self._backwards() if self._labelled(at, seq)["id"] == last.message.get("id"))
                # Other code may have shown the model a last message that the originals do not hold.
                replies = (at for at in self._backwards() if self.sent(at)["role"] == "assistant")
                rest = range(next(chain(ends, replies), len(self.originals)), len(self.originals))
                if rest:
                    await chat.append([self._labelled(at, new) for new, at in enumerate(rest, seq + 1)], last=seq)

    def sent(self, index: int) -> Message:
        if index not in self._sent:
            self._sent[index] = self._labelled(index, index + 1)
        return self._sent[index]

    def index(self, fitted: Message) -> int | None:
        """Of its original. None for the daemon's own: the opening, an interrupted call's result, an orphan's text."""
        seq = str(fitted.get("id")).partition("-")[0]
        return int(seq) - 1 if seq.isdecimal() else None

    def owns(self, context: Sequence[Message]) -> bool:
        labelled = ((index, message["id"]) for message in context if (index := self.index(message)) is not None)
        return all(index < len(self.originals) and self.sent(index)["id"] == label for index, label in labelled)

    def _labelled(self, index: int, seq: int) -> Message:
        # Not the framework's id, which is new in each run for a caller who passes the whole history as dicts.
        message = self.to_chat(self.originals[index])
        return message | {"id": f"{seq}-{zlib.crc32(pack_message(comparable(message), index)):x}"}

    def _backwards(self) -> Iterable[int]:
        return reversed(range(len(self.originals)))


def recall_query(policy: Policy, newest_first: Iterable[Message]) -> str | None:
    """The newest user message, if the conversation has an owner to recall from."""
    if policy.owner is None:
        return None
    texts = (reading.text for reading in map(read, newest_first) if reading.role == "user")
    return next(filter(None, texts), "")[:MAX_QUERY_CHARS] or None


async def report_usage(chat: AsyncConversation, input_tokens: int | None) -> None:
    """Gives the daemon the provider's count of the context that it has just served."""
    if input_tokens:
        with suppress(RecentdError):  # the model's reply is paid for, and must reach the caller
            await chat.append(input_tokens=input_tokens)
