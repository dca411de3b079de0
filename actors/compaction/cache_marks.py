"""Providers refuse a request with too many marks for their prompt cache, and a caller may send one with each turn."""

from collections.abc import Iterable, Sequence

from recentd.actors.compaction.rounds import pack, unpack
from recentd.protocol.messages.editing import count_cache_marks, without_cache_marks

MAX_CACHE_MARKS = 4


def count_marks(messages: Iterable[bytes]) -> int:
    return sum([count_cache_marks(unpack(message)) for message in messages if b"cache" in message])


def with_newest_marks(messages: Sequence[bytes], most: int) -> list[bytes]:
    """`messages` with at most `most` marks. Older ones add nothing, since each mark caches all that is before it."""
    kept = []
    for message in reversed(messages):
        if (marks := count_marks([message])) > max(0, most):
            message = pack(without_cache_marks(unpack(message)))
        else:
            most -= marks
        kept.append(message)
    return kept[::-1]
