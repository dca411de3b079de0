"""Between plain messages and what the official SDKs give and take. Neither SDK is imported."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from recentd.protocol.messages.reading import ROLES, Message


def is_model(value: object) -> bool:
    return hasattr(value, "model_dump")


def dump_model(model: Any) -> Message:
    """An SDK object as that SDK would put it in a request."""
    exclude = getattr(model, "__api_exclude__", None)
    fields: Message = model.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=exclude, warnings=False)
    if fields.get("type") == "message" and "usage" in fields:
        # Anthropic's reply is the message and its envelope in one, and the API refuses the envelope as input.
        return {"role": fields["role"], "content": fields["content"]}
    return fields


def leading_system(messages: Iterable[Message]) -> list[Message]:
    return list(takewhile(lambda message: ROLES.get(message.get("role", "")) == "system", messages))


def system_blocks(messages: Iterable[Message]) -> list[Message]:
    """System messages as the blocks of Anthropic's top-level `system`, which refuses empty text."""
    blocks: list[Message] = []
    for message in messages:
        content = message.get("content")
        if content:
            blocks += [{"type": "text", "text": content}] if isinstance(content, str) else content
    return blocks
