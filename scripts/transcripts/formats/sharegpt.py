"""A ShareGPT conversation: `{from, value}` entries, with LLaMA-Factory's for tools."""

import json
from typing import Any

from msgspec import Struct, convert, field

from recentd.protocol.errors import BadRequest
from recentd.scripts.transcripts.draft import Draft, any_row_has, has

NAME = "ShareGPT"

_ROLES = {
    "system": "system", "human": "user", "user": "user",
    "gpt": "assistant", "chatgpt": "assistant", "bing": "assistant", "bard": "assistant", "assistant": "assistant",
}  # fmt: skip


class _Entry(Struct):
    speaker: str = field(name="from")
    value: str


class _Conversation(Struct):
    conversations: list[_Entry]
    id: str | int | None = None
    system: str | None = None


class _Call(Struct):
    name: str
    arguments: Any = {}


def matches(value: Any) -> bool:
    return has(value, "conversations") and (value["conversations"] == [] or any_row_has(value["conversations"], "from"))


def read(value: Any, draft: Draft) -> None:
    chat = convert(value, _Conversation)
    draft.name = None if chat.id is None else str(chat.id)
    draft.skip("tool definitions", bool(value.get("tools")))
    draft.skip("answers to choose between", sum(key in value for key in ("chosen", "rejected")))
    if chat.system:
        draft.say("system", chat.system)
    for entry in chat.conversations:
        if entry.speaker in _ROLES:
            draft.say(_ROLES[entry.speaker], entry.value)
        elif entry.speaker in ("observation", "tool"):
            draft.result("tool", entry.value)
        elif entry.speaker == "function_call":
            _add_calls(entry.value, draft)
        else:
            raise BadRequest(f"`from` is {entry.speaker!r}, not one of {', '.join(_ROLES)}, function_call, observation")


def _add_calls(text: str, draft: Draft) -> None:
    try:
        value = json.loads(text)
        calls = convert(value if isinstance(value, list) else [value], list[_Call])
    except (ValueError, RecursionError):  # the model's own words, around a call or in place of one
        draft.say("assistant", text)
        return
    for call in calls:
        written = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments, ensure_ascii=False)
        draft.call(call.name, written)
