"""Changing the text of a message wherever it stands, in any shape, so that the message stays valid."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from recentd.protocol.messages.reading import Message

# These say what a thing is, tie a result to its call, or prove where a thing came from.
_UNTOUCHED = re.compile(r"role|\w*type|status|format|id|\w*(?:call|use)_?id|encrypted_\w+|\w*signature", re.IGNORECASE)
_FREE_FORM = frozenset({"input", "args", "arguments", "response", "json", "value"})  # the keys below are the tool's own
_RESULTS = frozenset(
    {"content", "output", "result", "artifact", "structuredContent", "metadata"}
)  # likewise, if untyped
_MEDIA = frozenset({"data", "url", "image_url", "image", "file_data", "bytes", "base64", "result"})
_NAMES = frozenset({"name", "toolName"})  # which take no brackets
_ENCODED = re.compile(r"data:[^,]{0,100};base64,[A-Za-z0-9+/=]*|[A-Za-z0-9+/=]{1000,}")
_NOT_IN_NAMES = re.compile(r"[\[\]]")


def with_texts_replaced(message: Message, change: Callable[[str], str]) -> Message:
    changed: Message = _replaced(message, change, free_form=False)
    return changed


def _replaced(value: Any, change: Callable[[str], str], *, free_form: bool) -> Any:
    if isinstance(value, str):
        return _replaced_text(value, change)
    if isinstance(value, list):
        return [_replaced(element, change, free_form=free_form) for element in value]
    if isinstance(value, dict):
        if free_form:
            return {
                change(key): inner if _is_media(key, inner) else _replaced(inner, change, free_form=True)
                for key, inner in value.items()
            }
        return {key: _replaced_field(key, inner, change) for key, inner in value.items()}
    if free_form and isinstance(value, int | float) and (text := change(str(value))) != str(value):
        return text
    return value


def _replaced_field(key: str, value: Any, change: Callable[[str], str]) -> Any:
    if (isinstance(value, str) and _UNTOUCHED.fullmatch(key)) or _is_media(key, value):
        return value
    if isinstance(value, str) and key in _NAMES and (name := change(value)) != value:
        return _NOT_IN_NAMES.sub("", name)
    untyped = key in _RESULTS and isinstance(value, dict) and "type" not in value
    return _replaced(value, change, free_form=untyped or key in _FREE_FORM)


def _is_media(key: str, value: Any) -> bool:
    """Encoded bytes hold any short text by chance."""
    return key in _MEDIA and isinstance(value, str) and _ENCODED.fullmatch(value) is not None


def _replaced_text(text: str, change: Callable[[str], str]) -> str:
    """JSON within a text, such as a call's arguments, may hide words behind escapes, and must stay JSON."""
    if text.lstrip().startswith(("{", "[")):
        try:
            value = msgspec.json.decode(text)
            changed = _replaced(value, change, free_form=True)
        except (msgspec.DecodeError, RecursionError):
            return change(text)
        if changed != value:
            text = msgspec.json.encode(changed).decode()
        if (spanning := change(text)) != text:  # the words reach across several values
            return msgspec.json.encode({"text": spanning}).decode()
        return text
    return change(text)
