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
    is_media,
    part_type,
)
from recentd.protocol.messages.shapes import FIELD_KINDS, PART_KINDS, SHAPES, UNCUT_TYPES, shape_of

_SMALL_ARGUMENTS = 120  # characters
_SMALL_FIELD = 2_000
# Inside free-form values, these say what a thing is or prove where it came from.
_UNTOUCHED = OPAQUE_FIELDS | {"type", "id", "call_id", "tool_use_id", "encrypted_index"}
_NEEDED = frozenset({"role", "type", "id", "name", "call_id", "tool_call_id", "tool_use_id"})

_to_json = msgspec.json.Encoder().encode


def shortened(message: Message, shorten: Callable[[str], str], *, bare: bool = False) -> Message:
    """Applies `shorten` to each text. `bare` also gives up media, unknown parts, large fields and nested arguments."""
    return shape_of(message).shortened(message, Shortener(shorten, bare))


def _is_dispensable(field: str, value: Any) -> bool:
    """Any large field, unless it holds the signature without which Gemini refuses a call."""
    text = _to_json({field: value})
    return len(text) > _SMALL_FIELD and b'"thought_signature":' not in text


class Shortener:
    """Shortens each kind of value. The shapes say which fields and parts are of which kind."""

    def __init__(self, shorten: Callable[[str], str], bare: bool) -> None:
        self.shorten = shorten
        self.bare = bare

    def fields(self, source: dict[str, Any]) -> dict[str, Any]:
        """A message, or a call or result within one."""
        if part_type(source) in UNCUT_TYPES:
            return source
        result = {}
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
            elif self.bare and field not in _NEEDED and _is_dispensable(field, value):
                continue
            result[field] = value
        return result

    def content(self, content: Any) -> Any:
        if not isinstance(content, list):
            return self.strings(content)
        parts = self.bare_parts(content) if self.bare else content
        return [self.part(part) for part in parts]

    def part(self, part: Any) -> Any:
        kind = part_type(part)
        if PART_KINDS.get(kind) in ("call", "result"):
            return self.fields(part)
        if PART_KINDS.get(kind) == "thinking" or (kind and is_media(part)):
            return part
        return part | {"text": self.strings(part.get("text"))} if kind in TEXT_PARTS else self.strings(part)

    def bare_parts(self, parts: list[Any]) -> list[Any]:
        """Keeps calls, results and thinking, and joins all other parts into one text."""
        kinds = [part_type(part) for part in parts]
        if not any(kinds):
            return parts
        kept, texts = [], []
        for kind, part in zip(kinds, parts, strict=True):
            if kind in PART_KINDS:
                kept.append(part)
            elif kind in TEXT_PARTS:
                texts.append(str(part.get("text", "")))
            elif kind and is_media(part):
                texts.append(f"[{MEDIA_KINDS[kind]} left out]")
            else:
                texts.append(_to_json(part).decode())
        if not texts:
            return kept
        text = "\n".join(texts)
        joined = next(filter(None, (shape.text_part(text, kinds) for shape in SHAPES)), {"type": "text", "text": text})
        calls = [part for part in kept if PART_KINDS[part["type"]] == "call"]
        return [*(part for part in kept if PART_KINDS[part["type"]] != "call"), joined, *calls]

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

    def strings(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.shorten(value)
        if isinstance(value, list):
            return [self.strings(element) for element in value]
        if isinstance(value, dict):
            return {field: inner if field in _UNTOUCHED else self.strings(inner) for field, inner in value.items()}
        return value
