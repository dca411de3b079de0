"""Noticing a message whose words the reader cannot find. Stored, it would reach no summary and no search."""

from typing import Any

from recentd.protocol.messages.reading import (
    STRUCTURE,
    TEXT_PARTS,
    THINKING_FIELDS,
    Message,
    Reading,
    as_text,
    listed,
    mapped,
    part_type,
    without,
)
from recentd.protocol.messages.shape import Shape
from recentd.protocol.messages.shapes import FIELD_SHAPES, part_kind, shape_of

_WORD_FIELDS = frozenset({"parts", "message", "blocks", "text", "value", "mes", "body", "content", "contents"})
_WORDLESS_FIELDS = STRUCTURE | THINKING_FIELDS | FIELD_SHAPES.keys() | {"audio", "providerOptions"}


def missed_words(message: Message, reading: Reading) -> str | None:
    """Where `message` has words that `reading` lacks, if anywhere."""
    if part_type(message) in TEXT_PARTS and "role" not in message:
        return "a text part is not a message; put it in the `content` of one"
    shape = shape_of(message)
    parts_field, content = shape.parts_field, message.get(shape.parts_field)
    parts = listed(content)
    results = [part for part in parts if reading.results and (part_kind(part) or shape.kind_of(part)) == "result"]
    if reading.results and not parts:  # a Responses item
        results = [message]
    for part in parts + [part for result in results for part in _parts_of(result)]:
        if part_type(part) in TEXT_PARTS and not isinstance(part.get("text"), str):
            return "a text part needs its words in `text`"
        if _is_empty_text(part, shape) and (field := min(filter(part.get, _WORD_FIELDS - {"text"}), default="")):
            return f"a part's `text` is empty, and words in `{field}` would not be read"
    empty = all(_is_empty_text(part, shape) for part in content) if isinstance(content, list) else not content
    if not empty or message.get("role") is None or reading.lasts:
        return None
    # A message that is empty, or holds only calls, may carry any metadata.
    anywhere = parts_field not in message and not reading.calls
    for field, value in without(message, parts_field).items():
        if value and (field in _WORD_FIELDS or (anywhere and field not in _WORDLESS_FIELDS)):
            return f"`{parts_field}` is empty, and words in `{field[:40]}` would not be read"
    return None


def _parts_of(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Of a result as Anthropic, Bedrock, the Responses API or Vercel has it."""
    result = mapped(result.get("toolResult")) or result
    output = result.get("output")
    if part_type(output) == "content":
        output = mapped(output).get("value")
    return listed(output or result.get("content"))


def _is_empty_text(part: Any, shape: Shape) -> bool:
    is_text = part_type(part) in TEXT_PARTS or (shape.kind_of(part) == "text" and "text" in part)
    return is_text and not as_text(part.get("text")).strip()


def foreign_shape_note(message: Message) -> str:
    """Names the shape of a refused message, if it is a known one."""
    parts = listed(message.get("parts"))
    if any("part_kind" in part for part in parts):
        name = "a pydantic-ai message; use recentd's adapter for pydantic-ai"
    elif any("type" in part for part in parts):
        name = "a Vercel UIMessage; send what `convertToModelMessages` makes of it"
    elif "blocks" in message:
        name = "a LlamaIndex message; send its `role` and `content`"
    elif isinstance(message.get("message"), dict):
        name = "a row of a session log; send its `message`, or use `recentd import`"
    elif {"from", "value"} <= message.keys():
        name = "a ShareGPT message; use `recentd import`"
    elif any("value" in part and "type" in part for part in listed(message.get("content"))):
        name = "a LLaMA-Factory message; rename `value` to `text`"
    else:
        return ""
    return f". This looks like {name}"
