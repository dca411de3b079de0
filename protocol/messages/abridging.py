"""Reading a message with megabytes of text, without decoding that text whole.

Python decodes a string in one call, for which every other thread waits: 3 ms a megabyte if it holds an emoji.
"""

import codecs
import secrets
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from recentd.protocol.errors import BadRequest
from recentd.protocol.limits import MAX_NESTING, MIB
from recentd.protocol.messages.reader import read, read_packed
from recentd.protocol.messages.reading import Message, Reading

CONTAINER_BYTES = frozenset({*range(0x80, 0xA0), *range(0xDC, 0xE0)})  # how msgpack begins a map or an array
LONG_BYTES = MIB

_CHUNK_BYTES = 48 * 1024
_LONG_STRING, _LONG_STRING_HEADER_BYTES = 0xDB, 5
_PROBE = f'"{secrets.token_hex(16)}\n'  # JSON would escape it, and no message can hold it
_unpack_shallow = msgspec.msgpack.Decoder(dict[str, Raw] | list[Raw]).decode
_unpack = msgspec.msgpack.Decoder().decode
_pack = msgspec.msgpack.Encoder().encode


class Abridged(NamedTuple):
    message: bytes  # with `ends` in the place of its long text
    ends: str = ""
    text: memoryview = memoryview(b"")  # all of that text, in UTF-8. Empty if the message is whole

    def chunks(self) -> Iterator[str]:
        starts = range(0, len(self.text), _CHUNK_BYTES)
        return codecs.iterdecode((bytes(self.text[at : at + _CHUNK_BYTES]) for at in starts), "utf-8")


def abridged(packed: bytes, end_chars: int = 256, decode: Callable[[bytes], Message] = _unpack) -> Abridged:
    """Keeps at least `end_chars` from each end of the longest string, if that is the message's words or a result's."""
    end_bytes = 4 * (end_chars + 1)
    if found := _long_string(memoryview(packed), LONG_BYTES + 2 * end_bytes, MAX_NESTING):
        text, replaced_by = found
        # Packing it again would hide a repeated key, whose first value may not even be valid.
        repacks = len(_pack(replaced_by(""))) - 1 + _LONG_STRING_HEADER_BYTES + len(text) == len(packed)
        if repacks and _has_probe_as_text(decode(_pack(replaced_by(_PROBE)))):
            ends = " […] ".join(str(end, "utf-8", "ignore") for end in (text[:end_bytes], text[-end_bytes:]))
            return Abridged(_pack(replaced_by(ends)), ends, text)
    return Abridged(packed)


def read_ends(packed: bytes, end_chars: int = 256) -> Reading:
    """Like `read_packed`, for a caller that needs no more than `end_chars` from each end of a text."""
    return read_packed(abridged(packed, end_chars).message if len(packed) > LONG_BYTES else packed)


def _long_string(packed: memoryview, least: int, depth: int) -> tuple[memoryview, Callable[[str], object]] | None:
    """Follows the largest values down to a string. The function gives the whole value with another string there."""
    if len(packed) < least or depth < 0:
        return None
    if packed[0] == _LONG_STRING:
        return packed[_LONG_STRING_HEADER_BYTES:], str
    values: Any = _unpack_shallow(packed) if packed[0] in CONTAINER_BYTES else ()
    key = max(values if isinstance(values, dict) else range(len(values)), key=lambda at: len(values[at]), default=None)
    if key is None or not (found := _long_string(memoryview(values[key]), least, depth - 1)):
        return None
    text, inner = found

    def replaced_by(new: str) -> object:
        values[key] = inner(new)
        return values

    return text, replaced_by


def _has_probe_as_text(message: Message) -> bool:
    try:
        reading = read(message)
    except BadRequest:
        return False
    return sum(text.count(_PROBE) for text in (reading.text, *(result.text for result in reading.results))) == 1
