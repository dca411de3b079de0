"""A caller's values as msgpack, or a clear error."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from recentd.protocol.errors import BadRequest
from recentd.protocol.frames import encode_frame
from recentd.protocol.messages.sdk import dump_model, is_model

# Replacing a character in one of these could make two of them equal.
_IDENTIFIERS = frozenset({"conversation", "to", "key", "after"})
UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError)


def _plain(value: object) -> object:
    if is_model(value):
        return dump_model(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON data")


_encode = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def flatten(given: Iterable[Any]) -> list[Any]:
    """The messages among arguments that are each a message or a list of them."""
    messages: list[Any] = []
    for item in given:
        if isinstance(item, list | tuple):
            messages += item
        else:
            messages.append(item)
    return messages


def pack_messages(messages: list[Any]) -> list[bytes]:
    try:
        return list(map(_encode, messages))
    except UNENCODABLE:
        return [pack_message(message, index) for index, message in enumerate(messages)]


def fingerprints_of(messages: list[Any]) -> tuple[int, ...]:
    """Each message is dropped once it is hashed, which takes half as long as keeping a long history packed."""
    try:
        return tuple(map(hash, map(_encode, messages)))
    except UNENCODABLE:
        return tuple(map(hash, pack_messages(messages)))


def pack_message(message: object, index: int) -> bytes:
    try:
        return _encode(message)
    except UNENCODABLE:
        return _pack(message, f"messages[{index}]")


def pack_request(request: dict[str, Any]) -> bytes:
    """The request's frame."""
    try:
        return encode_frame(request)
    except UNENCODABLE:
        return encode_frame({field: msgspec.Raw(_pack(value, field)) for field, value in request.items()})


def _pack(value: object, name: str) -> bytes:
    try:
        return _encode(value if name in _IDENTIFIERS else _well_formed(value))
    except OverflowError:
        problem = "it holds an integer that does not fit in 64 bits; send that as text"
    except RecursionError:
        problem = "it holds itself, or is nested too deeply"
    except UnicodeEncodeError:
        problem = "it holds a lone surrogate"
    except UNENCODABLE as error:
        problem = str(error)
    raise BadRequest(f"`{name}` cannot be sent: {problem}")


def _well_formed(value: object) -> object:
    """`value` with U+FFFD for each lone surrogate, which UTF-8 cannot carry."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return {_well_formed(key): _well_formed(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_well_formed(inner) for inner in value]
    return _well_formed(dump_model(value)) if is_model(value) else value
