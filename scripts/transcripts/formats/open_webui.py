"""An Open WebUI chat, alone or under `chat` as in the export of all chats. Its `history` is a tree."""

from typing import Any

from msgspec import Struct, convert

from recentd.protocol.messages import read as read_message
from recentd.scripts.transcripts.draft import FILES, OFF_BRANCH, Draft, branch, has

NAME = "Open WebUI"


class _File(Struct):
    url: str | None = None


class _Message(Struct, rename="camel"):
    role: str
    content: str | None = None
    output: list[dict[str, Any]] | None = None  # Responses items
    parent_id: str | None = None
    timestamp: float | None = None
    files: list[_File] | None = None


class _History(Struct, rename="camel"):
    messages: dict[str, _Message]
    current_id: str | None = None


class _Params(Struct):
    system: str | None = None


class _Chat(Struct):
    history: _History
    params: _Params | None = None


def matches(value: Any) -> bool:
    chat = value["chat"] if has(value, "chat") else value
    return has(chat, "history") and has(chat["history"], "messages")


def read(value: Any, draft: Draft) -> None:
    chat = convert(value.get("chat", value), _Chat)
    draft.name = value.get("id") or value.get("title")
    messages = chat.history.messages
    leaf = chat.history.current_id or next(reversed(messages), None)
    path = branch({key: message.parent_id for key, message in messages.items()}, leaf)
    draft.skip(OFF_BRANCH, len(messages) - len(path))
    if chat.params and chat.params.system:
        draft.say("system", chat.params.system)
    for message in map(messages.__getitem__, path):
        spoken = [item for item in message.output or () if item.get("type") == "message"]
        draft.skip("reasoning and tool items", len(message.output or ()) - len(spoken))
        text = message.content or "\n".join(read_message({"role": message.role} | item).text for item in spoken)
        urls = [file.url for file in message.files or () if file.url and file.url.startswith("data:image/")]
        draft.skip(FILES, len(message.files or ()) - len(urls))
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        words = [{"type": "text", "text": text}] if text else []
        draft.say(message.role, [*words, *images] if images else text, message.timestamp)
