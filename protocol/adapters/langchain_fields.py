"""The fields of a LangChain message as a chat message. `recentd import` uses this too, so it imports no LangChain."""

import json
from collections.abc import Mapping
from typing import Any

from recentd.protocol.messages import Message
from recentd.protocol.messages.reading import part_type

# Blocks that repeat what `tool_calls` says, in a provider's own form.
CALL_BLOCKS = frozenset({"tool_use", "tool_call", "function_call", "custom_tool_call", "invalid_tool_call"})

_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def chat_message(role: str, fields: Mapping[str, Any]) -> Message:
    """`fields` are the attributes of a message object, or the same as LangChain writes them to a file."""
    message: Message = {"role": role, "content": fields["content"]}
    if fields.get("name"):
        message["name"] = fields["name"]
    if role == "tool":
        message["tool_call_id"] = fields.get("tool_call_id")
    elif role == "assistant":
        calls = [_chat_call(call, {}) for call in fields.get("tool_calls") or ()]
        calls += [_chat_call(call, "") for call in fields.get("invalid_tool_calls") or ()]
        if calls:
            message["tool_calls"] = calls
    return message


def without_call_blocks(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    return [block for block in content if part_type(block) not in CALL_BLOCKS]


def _chat_call(call: Mapping[str, Any], default_args: object) -> dict[str, Any]:
    args = call.get("args") or default_args
    function = {"name": call["name"] or "", "arguments": args if isinstance(args, str) else _to_json(args)}
    return {"id": call.get("id"), "type": "function", "function": function}
