"""Between plain messages and what the official SDKs give and take. Neither SDK is imported."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

from recentd.protocol.messages.reading import ROLES, Message, part_type
from recentd.protocol.messages.shape import PLAIN
from recentd.protocol.messages.shapes import shape_of
from recentd.protocol.messages.shapes.untyped import Untyped


def is_model(value: object) -> bool:
    return hasattr(value, "model_dump")


def dump_model(model: Any) -> Message:
    """An SDK object as that SDK would put it in a request."""
    exclude = getattr(model, "__api_exclude__", None)
    with_defaults = hasattr(model, "blocks")  # LlamaIndex tells its blocks apart by a field that has a default
    fields: Message = model.model_dump(
        mode="json", by_alias=True, exclude_unset=not with_defaults, exclude=exclude, warnings=False,
        exclude_none=with_defaults or hasattr(model, "parts"),  # Gemini's parts are told apart by the fields they have
    )  # fmt: skip
    if fields.get("type") == "message" and "usage" in fields:
        # Anthropic's reply is the message and its envelope in one, and the API refuses the envelope as input.
        return {"role": fields["role"], "content": fields["content"]}
    return fields


def leading_system(messages: Iterable[Message]) -> list[Message]:
    return list(takewhile(lambda message: ROLES.get(message.get("role", "")) == "system", messages))


def system_blocks(context: Sequence[Message]) -> list[Message]:
    """The leading system messages as the blocks of a top-level `system`, which refuses empty text."""
    system = leading_system(context)
    shape = shape_of(context[len(system)]) if context[len(system) :] else PLAIN
    blocks: list[Message] = []
    for message in system:
        content = message.get(shape_of(message).parts_field) or []
        blocks += [PLAIN.user_text(content)] if isinstance(content, str) else content
    if isinstance(shape, Untyped):
        return [shape.user_text(block["text"]) if part_type(block) == "text" else block for block in blocks]
    return blocks
