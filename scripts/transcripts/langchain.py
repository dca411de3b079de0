"""The entries of LangChain's `messages_to_dict`, which N.E.K.O writes too: `{"type": "human", "data": {...}}`."""

import json
from typing import Any

from recentd.protocol.adapters.langchain_fields import chat_message, without_call_blocks
from recentd.protocol.errors import BadRequest
from recentd.protocol.messages import Call, Message, read
from recentd.protocol.messages.reading import part_type

Entry = dict[str, Any]

_ROLES = {
    "human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function", "chat": None,
    "HumanMessageChunk": "user", "AIMessageChunk": "assistant", "SystemMessageChunk": "system",
    "ToolMessageChunk": "tool",
}  # fmt: skip
_TYPES = {"user": "human", "assistant": "ai", "system": "system"}


def is_entry(value: dict[str, Any]) -> bool:
    return "role" not in value and part_type(value) in _ROLES


def to_message(entry: Entry) -> Message:
    """The OpenAI chat message that an entry stands for. Raises BadRequest if it is malformed."""
    data = entry.get("data", entry)  # `model_dump` writes the same fields without the wrapper
    if not isinstance(data, dict) or "content" not in data:
        raise BadRequest(f"an entry of type `{entry['type']}` needs `data.content`")
    role = _ROLES[entry["type"]] or data.get("role")
    if role is None:
        raise BadRequest("an entry of type `chat` needs `data.role`")
    if role == "assistant":
        return _assistant_message(data)
    message = chat_message(role, data)
    if role == "tool":
        message.pop("name", None)
    return message


def to_entries(message: Message) -> list[Entry]:
    """Any provider's message as entries: one for each tool result, and one for the rest."""
    reading = read(message)
    entries = [
        {"type": "tool", "data": {"content": result.text, "tool_call_id": result.call_id}} for result in reading.results
    ]
    content = message.get("content")
    plain = "role" in message and content is not None and not (reading.calls or reading.results or reading.item)
    if reading.role == "tool" or not (plain or reading.text or reading.calls):
        return entries
    data: dict[str, Any] = {"content": content if plain else reading.text}
    if "role" in message and reading.name:
        data["name"] = reading.name
    for call in reading.calls:
        field, written = _call_entry(call)
        data.setdefault(field, []).append(written)
    return [*entries, {"type": _TYPES[reading.role], "data": data}]


def _assistant_message(data: dict[str, Any]) -> Message:
    for field in ("tool_calls", "invalid_tool_calls"):
        calls = data.get(field) or []
        if not isinstance(calls, list) or not all(isinstance(call, dict) and "name" in call for call in calls):
            raise BadRequest(f"`{field}` must be a list of objects with `name`, `args` and `id`")
    message = chat_message("assistant", data)
    if "tool_calls" in message:
        message["content"] = without_call_blocks(data["content"]) or None
    elif isinstance(raw := data.get("additional_kwargs"), dict):
        # Before it had `tool_calls`, LangChain kept the provider's own fields.
        message |= {field: raw[field] for field in ("tool_calls", "function_call", "refusal") if raw.get(field)}
    return message


def _call_entry(call: Call) -> tuple[str, dict[str, Any]]:
    try:
        args = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        args = None
    if isinstance(args, dict):
        return "tool_calls", {"name": call.name, "args": args, "id": call.id}
    return "invalid_tool_calls", {"name": call.name, "args": call.arguments, "id": call.id}
