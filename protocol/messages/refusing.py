"""Noticing a message whose words the reader cannot find. Stored, it would reach no summary and no search."""

from recentd.protocol.messages.reading import (
    STRUCTURE,
    TEXT_PARTS,
    THINKING_FIELDS,
    Message,
    Reading,
    listed,
    part_type,
)
from recentd.protocol.messages.shapes import FIELD_SHAPES, shape_of

_WORD_FIELDS = frozenset({"parts", "message", "blocks", "text", "value", "mes", "body", "contents"})
_WORDLESS_FIELDS = STRUCTURE | THINKING_FIELDS | FIELD_SHAPES.keys() | {"audio", "providerOptions"}


def missed_words(message: Message, reading: Reading) -> str | None:
    """Where `message` has words that `reading` lacks, if anywhere."""
    parts_field = shape_of(message).parts_field
    for part in [message, *listed(message.get(parts_field))]:
        if part_type(part) in TEXT_PARTS and part is message and "role" not in message:
            return "a text part is not a message; put it in the `content` of one"
        if part_type(part) in TEXT_PARTS and part is not message and not isinstance(part.get("text"), str):
            return "a text part needs its words in `text`"
    if message.get(parts_field) or message.get("role") is None or reading.lasts:
        return None
    # A message that is empty, or holds only calls, may carry any metadata.
    anywhere = parts_field not in message and not reading.calls
    for field, value in message.items():
        if value and (field in _WORD_FIELDS or (anywhere and field not in _WORDLESS_FIELDS)):
            return f"`{parts_field}` is empty, and words in `{field[:40]}` would not be read"
    return None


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
