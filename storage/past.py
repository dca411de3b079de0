"""What `context` with `at` needs: the parts of a window that have been replaced, each stored once."""

import zlib
from typing import TypeVar

from msgspec import Struct
from msgspec.msgpack import decode, encode

from recentd.storage.records import Entry, Layout


class PastLayout(Struct, frozen=True, tag=1):
    layout: Layout  # only the fields that decide a context
    thinking_from: int
    kept: list[int]
    budget: int
    scale: float
    overhead: int


class PastPrompt(Struct, frozen=True, tag=2):
    entries: tuple[Entry, ...]


class PastRecall(Struct, frozen=True, tag=3):
    sources: list[tuple[int, int]]  # conversation and seq. A name would outlive its conversation
    start: int = 0  # the first message after the rounds that were dropped to make room; 0 if none were


Part = PastLayout | PastPrompt | PastRecall
P = TypeVar("P", PastLayout, PastPrompt, PastRecall)


class Past(Struct, frozen=True):
    """A part that held while the last message was one of `since..through`."""

    since: int
    through: int
    part: Part


def kind_of(part: type[Part]) -> int:
    return int(part.__struct_config__.tag or 0)


def packed(part: Part) -> bytes:
    return zlib.compress(encode(part), 1)  # an opening repeats much of the history


def unpacked(body: bytes) -> Part:
    part: Part = decode(zlib.decompress(body), type=Part)
    return part
