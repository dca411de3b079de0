"""Shortening every text in a message while its shape, ids and JSON stay valid."""

from collections.abc import Callable
from typing import Any

import msgspec

from recentd.protocol.messages.reading import (
    MEDIA_KINDS,
    OPAQUE_FIELDS,
    RESPONSES_PARTS,
    SIGNED_PARTS,
    TEXT_PARTS,
    THINKING_FIELDS,
    Message,
    is_media,
    part_type,
)

_SMALL_ARGUMENTS = 120  # characters
_SMALL_FIELD = 2_000
# Inside free-form values, these say what a thing is or prove where it came from.
_UNTOUCHED = OPAQUE_FIELDS | {"type", "id", "call_id", "tool_use_id", "encrypted_index"}
_NEEDED = frozenset({"role", "type", "id", "name", "call_id", "tool_call_id", "tool_use_id"})

_to_json = msgspec.json.Encoder().encode


def shortened(message: Message, shorten: Callable[[str], str], *, bare: bool = False) -> Message:
    """Applies `shorten` to each text. `bare` also gives up media, unknown parts, large fields and nested arguments."""
    return _Shortener(shorten, bare).fields(message)


def _is_dispensable(field: str, value: Any) -> bool:
    """Any large field, unless it holds the signature without which Gemini refuses a call."""
    text = _to_json({field: value})
    return len(text) > _SMALL_FIELD and b'"thought_signature":' not in text


class _Shortener:
    def __init__(self, shorten: Callable[[str], str], bare: bool) -> None:
        self.shorten = shorten
        self.bare = bare

    def fields(self, source: dict[str, Any]) -> dict[str, Any]:
        """A message, or a call or result within one."""
        if part_type(source) in ("reasoning", "computer_call_output"):
            return source  # the provider takes these whole or not at all
        result = {}
        for field, value in source.items():
            if field in ("content", "output"):
                value = self.content(value)
            elif field == "tool_calls" and isinstance(value, list):
                value = [self.fields(call) if isinstance(call, dict) else call for call in value]
            elif field in ("function", "custom", "function_call") and isinstance(value, dict):
                value = self.fields(value)
            elif field == "arguments" and isinstance(value, str):
                value = self.arguments_text(value)
            elif field in ("arguments", "input"):
                value = self.arguments(value)
            elif field in ("action", "operation", "refusal") or (field in THINKING_FIELDS and isinstance(value, str)):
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
        if kind in ("tool_use", "tool_result"):
            return self.fields(part)
        if kind in SIGNED_PARTS or (kind and is_media(part)):
            return part
        return part | {"text": self.strings(part.get("text"))} if kind in TEXT_PARTS else self.strings(part)

    def bare_parts(self, parts: list[Any]) -> list[Any]:
        """Keeps calls, results and thinking, and folds all else into one text."""
        kinds = [part_type(part) for part in parts]
        if not any(kinds):
            return parts
        kept, texts = [], []
        for kind, part in zip(kinds, parts, strict=True):
            if kind in ("tool_use", "tool_result") or kind in SIGNED_PARTS:
                kept.append(part)
            elif kind in TEXT_PARTS:
                texts.append(str(part.get("text", "")))
            elif kind and is_media(part):
                texts.append(f"[{MEDIA_KINDS[kind]} left out]")
            else:
                texts.append(_to_json(part).decode())
        if not texts:
            return kept
        responses = any(kind in RESPONSES_PARTS for kind in kinds)
        text: dict[str, Any] = {"type": "input_text" if responses else "text", "text": "\n".join(texts)}
        if "output_text" in kinds:
            text |= {"type": "output_text", "annotations": []}
        calls = [part for part in kept if part_type(part) == "tool_use"]
        return [*(part for part in kept if part_type(part) != "tool_use"), text, *calls]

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
