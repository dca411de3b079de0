"""A context as the caller sees it, and the copy that the client keeps so that the next reply can be short."""

from collections.abc import Hashable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from recentd.protocol.limits import MIB
from recentd.protocol.messages.sdk import leading_system, system_blocks
from recentd.protocol.replies import ContextResult

CACHE_BYTES = 128 * MIB
_ENTRY_BYTES = 1_000  # what Python spends on an entry, a message and a fingerprint, roughly
_MESSAGE_BYTES = 48
_FINGERPRINT_BYTES = 44
_ARRAY_32 = b"\xdd"

_unpack = msgspec.msgpack.Decoder().decode


class CachedContext(Struct, frozen=True, gc=False):
    """The messages that one cursor names. Immutable, so each concurrent call builds on the one it started from."""

    cursor: str | None = None
    packed: tuple[bytes, ...] = ()
    size: int = 0
    synced: tuple[int, ...] = ()  # after `sync`, a fingerprint of each message of the caller's list

    def after(self, reply: ContextResult[Raw], synced: tuple[int, ...] = ()) -> "CachedContext":
        kept, added = self.packed[: reply.keep or 0], tuple(map(bytes, reply.messages))
        size = self.size if len(kept) == len(self.packed) else sum(map(len, kept))
        return CachedContext(reply.cursor, kept + added, size + sum(map(len, added)), synced)

    @property
    def memory(self) -> int:
        return _ENTRY_BYTES + self.size + _MESSAGE_BYTES * len(self.packed) + _FINGERPRINT_BYTES * len(self.synced)


_NOTHING = CachedContext()


class ContextCache:
    """Recently used contexts, in two generations: when the young one is full, the old one is dropped.

    It needs no lock, which a fork could leave held: a race between threads costs a whole reply at worst.
    """

    def __init__(self, most_bytes: int = CACHE_BYTES) -> None:
        self._generation_bytes = most_bytes // 2
        self._young: dict[Hashable, CachedContext] = {}
        self._old: dict[Hashable, CachedContext] = {}
        self._young_bytes = 0

    def get(self, key: Hashable) -> CachedContext:
        return self._young.get(key) or self._old.get(key, _NOTHING)

    def pop(self, key: Hashable) -> CachedContext:
        old, young = self._old.pop(key, _NOTHING), self._young.pop(key, None)
        if young is None:
            return old
        self._young_bytes -= young.memory
        return young

    def put(self, key: Hashable, cached: CachedContext) -> None:
        self.pop(key)
        memory = cached.memory
        if self._young_bytes + memory > self._generation_bytes:
            self._old, self._young, self._young_bytes = self._young, {}, 0
        if memory <= self._generation_bytes:
            self._young[key] = cached
            self._young_bytes += memory


class Context:
    """What to send to the model. The messages are the caller's own: changing them changes no other context."""

    def __init__(self, reply: ContextResult[Raw], cached: CachedContext) -> None:
        self.tokens = reply.tokens
        self.budget = reply.budget
        self.degraded = reply.degraded
        self.seq = reply.seq
        self.whole_tokens = reply.whole_tokens
        self.recalled = reply.recalled
        self.standing = reply.standing
        self._packed = cached.packed
        self._messages: list[Any] | None = None

    @property
    def messages(self) -> list[Any]:
        """Dicts. They are typed as `Any` so that every SDK's own parameter types accept them."""
        if self._messages is None:
            self._messages = _unpack(b"".join((_ARRAY_32, len(self._packed).to_bytes(4), *self._packed)))
        return self._messages

    @property
    def system(self) -> list[Any]:
        """The leading system messages, as blocks for Anthropic's `system`."""
        return system_blocks(self.messages)

    @property
    def dialogue(self) -> list[Any]:
        """The messages after those, for Anthropic's `messages`."""
        return self.messages[len(leading_system(self.messages)) :]

    def __repr__(self) -> str:
        return (
            f"<Context: {len(self._packed)} messages, {self.tokens} of {self.budget} tokens, seq {self.seq}"
            f"{', degraded' if self.degraded else ''}>"
        )
