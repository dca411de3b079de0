"""Shortening every text in a message while its shape, ids and JSON stay valid."""

from collections.abc import Callable
from typing import Any

import msgspec

from recentd.protocol.messages.reading import (
    MEDIA_KINDS,
    OPAQUE_FIELDS,
    TEXT_PARTS,
    THINKING_FIELDS,
    Message,
    as_text,
    is_media,
    part_type,
)
from recentd.protocol.messages.shapes import FIELD_KINDS, PART_SHAPES, SHAPES, UNCUT_TYPES, part_kind, shape_of

_SMALL_ARGUMENTS = 120  # characters
_SMALL_FIELD = 2_000
# Inside free-form values, these say what a thing is or prove where it came from.
_UNTOUCHED = OPAQUE_FIELDS | {
    "type",
    "id",
    "call_id",
    "tool_use_id",
    "encrypted_index",
    "toolCallId",
    "toolUseId",
    "redactedData",
}
_WHOLE = ("thinking", "fixed", "setting")
_NEEDED = frozenset({"role", "type", "id", "name", "call_id", "tool_call_id", "tool_use_id"})

_to_json = msgspec.json.Encoder().encode


def shortened(message: Message, shorten: Callable[[str], str], *, bare: bool = False) -> Message:
    """Applies `shorten` to each text. `bare` also gives up media, unknown parts, large fields and nested arguments."""
    return shape_of(message).shortened(message, Shortener(shorten, bare))


def _is_dispensable(field: str, value: Any) -> bool:
    """Any large field, unless it holds the signature without which Gemini refuses a call."""
    text = _to_json({field: value})
    return len(text) > _SMALL_FIELD and b'"thought_signature":' not in text and b'"thoughtSignature":' not in text


class Shortener:
    """Shortens each kind of value. The shapes say which fields and parts are of which kind."""

    def __init__(self, shorten: Callable[[str], str], bare: bool) -> None:
        self.shorten = shorten
        self.bare = bare

    def fields(self, source: dict[str, Any]) -> dict[str, Any]:
        """A message, or a call or result within one."""
        if part_type(source) in UNCUT_TYPES:
            return source
        result, left_out = {}, False
        for field, value in source.items():
            kind = FIELD_KINDS.get(field)
            if kind == "content":
                value = self.content(value)
            elif kind == "calls" and isinstance(value, list):
                value = [self.fields(call) if isinstance(call, dict) else call for call in value]
            elif kind == "call" and isinstance(value, dict):
                value = self.fields(value)
            elif kind == "json" and isinstance(value, str):
                value = self.arguments_text(value)
            elif kind in ("json", "arguments"):
                value = self.arguments(value)
            elif kind == "text" or (field in THINKING_FIELDS and isinstance(value, str)):
                value = self.strings(value)
            elif kind == "media" and self.bare and value:
                left_out = True
                continue
            elif self.bare and field not in _NEEDED and _is_dispensable(field, value):
                continue
            result[field] = value
        if left_out and isinstance(content := result.get("content") or "", str):
            result["content"] = f"{content}\n[image left out]".lstrip()
        return result

    def content(self, content: Any) -> Any:
        if not isinstance(content, list):
            return self.record(content)
        parts = self.bare_parts(content) if self.bare else content
        return [self.part(part) for part in parts]

    def part(self, part: Any) -> Any:
        kind = part_kind(part)
        if kind in ("call", "result", "hosted call"):
            return PART_SHAPES[part["type"]].shortened_part(part, self)
        if kind in _WHOLE:
            return part
        return part | {"text": self.strings(part.get("text"))} if part_type(part) in TEXT_PARTS else self.record(part)

    def bare_parts(self, parts: list[Any]) -> list[Any]:
        """Keeps what pairs with another message or cannot be shortened, and joins all other parts into one text."""
        kinds = [part_type(part) for part in parts]
        if not any(kinds):
            return parts
        ended = {as_text(part.get("tool_use_id")) for part in parts if part_kind(part) == "hosted result"}
        kept, calls, texts = [], [], []
        for name, part in zip(kinds, parts, strict=True):
            kind = part_kind(part)
            if kind == "call" or (kind == "hosted call" and as_text(part.get("id")) not in ended):
                calls.append(part)
            elif kind == "result" or kind in _WHOLE:
                kept.append(part)
            elif name in TEXT_PARTS:
                texts.append(str(part.get("text", "")))
            elif name and is_media(part):
                texts.append(f"[{MEDIA_KINDS[name]} left out]")
            else:
                texts.append(_to_json(part).decode())
        if not texts:
            return parts
        text = "\n".join(texts)
        joined = next(filter(None, (shape.text_part(text, kinds) for shape in SHAPES)), {"type": "text", "text": text})
        return [*kept, joined, *calls]

    def arguments_text(self, text: str) -> str:
        try:
            value = msgspec.json.decode(text)
            short = self.arguments(value)
        except (msgspec.DecodeError, RecursionError):
            value, short = {"clipped": text}, {"clipped": self.shorten(text)}
        return text if short == value else _to_json(short).decode()

    def arguments(self, value: Any) -> Any:
        if self.bare and not isinstance(value, str) and len(text := _to_json(value).decode()) > _SMALL_ARGUMENTS:
            short = self.shorten(text)
            return value if short == text else {"clipped": short}
        return self.strings(value)

    def record(self, value: Any) -> Any:
        """Any value, but for the media in it."""
        return self.strings(value, whole=is_media)

    def strings(self, value: Any, whole: Callable[[dict[str, Any]], bool] | None = None) -> Any:
        if isinstance(value, str):
            return self.shorten(value)
        if isinstance(value, list):
            return [self.strings(element, whole) for element in value]
        if isinstance(value, dict) and not (whole and whole(value)):
            return {key: inner if key in _UNTOUCHED else self.strings(inner, whole) for key, inner in value.items()}
        return value
