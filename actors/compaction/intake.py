"""Checking and counting the messages that a caller sends."""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from recentd.actors.compaction.rounds import Item, item_from, unpack
from recentd.actors.compaction.tokens import count, count_chunks, count_message
from recentd.protocol.errors import BadRequest, TooLarge
from recentd.protocol.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_VALUES, MAX_NESTING
from recentd.protocol.messages import Message, read, read_new
from recentd.protocol.messages.abridging import CONTAINER_BYTES, LONG_BYTES, abridged
from recentd.storage.records import Entry

_MAX_TIME_CHARS = 64
_DECODING_ERRORS = (RecursionError, ValueError, TypeError, OverflowError, msgspec.DecodeError)
_MAX_LENGTH = Meta(max_length=MAX_MESSAGE_VALUES)
_unpack_shallow = msgspec.msgpack.Decoder(
    Annotated[dict[str, Raw], _MAX_LENGTH] | Annotated[list[Raw], _MAX_LENGTH]
).decode


def admit(
    messages: Sequence[bytes],
    first_seq: int,
    times: Sequence[str] | None,
    now: str,
    *,
    first_index: int = 0,
    restore: bool = False,
) -> list[Item]:
    """All of the messages as items, or an error that names the first bad one."""
    if times is not None and len(times) != len(messages):
        raise BadRequest(f"`times` has {len(times)} entries for {len(messages)} messages")
    return [
        checked(packed, first_index + at, first_seq + at, checked_time(times[at], at) if times else now, restore)
        for at, packed in enumerate(messages)
    ]


def checked(packed: bytes, index: int, seq: int, time: str, restore: bool = False) -> Item:
    try:
        message, tokens_left_out = _abridged_message(packed) if len(packed) > LONG_BYTES else (json_message(packed), 0)
        reading = read(message) if restore else read_new(message)
    except (BadRequest, TooLarge) as error:
        raise type(error)(f"messages[{index}]: {error}") from None
    return item_from(Entry(seq, time, count_message(reading) + tokens_left_out, packed), message, reading)


def json_message(packed: bytes) -> Message:
    """A message that JSON can hold exactly: a provider, an export and recent.json all need that."""
    try:
        _check_size(packed)
        return _json_map(packed)
    except _DECODING_ERRORS as error:
        raise _undecodable(error) from None


def _abridged_message(packed: bytes) -> tuple[Message, int]:
    """Like `json_message`, without the middle of a long text. Also gives the count of that middle."""
    try:
        _check_size(packed)
        short = abridged(packed, decode=_json_map)
        return _json_map(short.message), count_chunks(short.chunks()) - count(short.ends)
    except _DECODING_ERRORS as error:
        raise _undecodable(error) from None


def _json_map(packed: bytes) -> Message:
    message = unpack(packed)
    if not isinstance(message, dict):
        raise BadRequest("a message must be a map")
    _check_json(message, 1)
    return message


def _undecodable(error: Exception) -> BadRequest | TooLarge:
    if isinstance(error, RecursionError):
        return _too_deep()
    return BadRequest("holds text that is not UTF-8, or a value that JSON lacks")


def _check_size(packed: bytes) -> None:
    """Its bytes, and its values without building them: each can take one byte packed, and sixty in memory."""
    if len(packed) <= MAX_MESSAGE_VALUES:
        return
    if len(packed) > MAX_MESSAGE_BYTES:
        raise TooLarge(f"{len(packed):,} bytes are past the message size limit of {MAX_MESSAGE_BYTES:,}")
    level, values = [memoryview(packed)], 0
    for _ in range(MAX_NESTING + 1):
        below: list[memoryview] = []
        for container in (value for value in level if value[0] in CONTAINER_BYTES):
            try:
                inner = _unpack_shallow(container)
            except msgspec.ValidationError as error:
                raise (_too_many() if "length" in str(error) else BadRequest("map keys must be text")) from None
            if (values := values + len(inner)) > MAX_MESSAGE_VALUES:
                raise _too_many()
            below += map(memoryview, inner.values() if isinstance(inner, dict) else inner)
        level = below
    if level:
        raise _too_deep()


def _too_many() -> TooLarge:
    return TooLarge(f"past the limit of {MAX_MESSAGE_VALUES:,} values in a message")


def _check_json(value: Any, depth: int) -> None:
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise BadRequest("map keys must be text")
        value = value.values()
    elif not isinstance(value, list):
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return
        raise BadRequest(f"JSON cannot hold {value if isinstance(value, float) else type(value).__name__}")
    if depth > MAX_NESTING:
        raise _too_deep()
    for inner in value:
        if not isinstance(inner, str):
            _check_json(inner, depth + 1)


def _too_deep() -> TooLarge:
    return TooLarge(f"past the nesting limit of {MAX_NESTING} levels")


def checked_time(time: str, index: int) -> str:
    try:
        if len(time) <= _MAX_TIME_CHARS and time.isprintable() and datetime.fromisoformat(time):
            return time
    except ValueError:
        pass
    raise BadRequest(f"times[{index}] is not an ISO 8601 time such as 2027-01-02T15:04:05Z")
