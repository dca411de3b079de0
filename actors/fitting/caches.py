"""Bounded caches that hold no text. Threads may share them: a race costs some work done twice."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from msgspec import Raw

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_CACHED_TEXTS = 50_000


class Recent(Generic[K, V]):
    """Holds at least the last `size` keys that were used, and at most twice as many."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._new: dict[K, V] = {}
        self._old: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        if (value := self._new.get(key)) is None and (value := self._old.pop(key, None)) is not None:
            self.put(key, value)
        return value

    def put(self, key: K, value: V) -> None:
        if len(self._new) >= self._size:
            self._old, self._new = self._new, {}
        self._new[key] = value

    def pop(self, key: K) -> V | None:
        old = self._old.pop(key, None)
        return self._new.pop(key, old)


class ByContent(Generic[V]):
    """Remembers a function of bytes, by their hash: 64 bits, under a random key of this process."""

    def __init__(self, function: Callable[[bytes], V]) -> None:
        self._function = function
        self._results: Recent[int, V] = Recent(_CACHED_TEXTS)

    def __call__(self, raw: Raw) -> V:
        key = hash(data := bytes(raw))
        if (value := self._results.get(key)) is None:
            self._results.put(key, value := self._function(data))
        return value
