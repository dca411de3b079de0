"""A conversation in ChatGPT's `conversations.json`: a tree of nodes. They become OpenAI chat messages."""

import json
from typing import Any

from msgspec import Struct, convert

from recentd.scripts.transcripts.draft import FILES, OFF_BRANCH, THINKING, Draft, branch, has

NAME = "ChatGPT"


class _Author(Struct):
    role: str
    name: str | None = None


class _Content(Struct):
    content_type: str = "text"
    parts: list[str | dict[str, Any] | None] | None = None
    text: str | None = None  # of code, its output, or a quotation
    result: str | None = None  # of browsing
    user_profile: str | None = None
    user_instructions: str | None = None
    model_set_context: str | None = None


class _Message(Struct):
    author: _Author
    content: _Content
    create_time: float | None = None
    recipient: str | None = None  # "all", or a tool


class _Node(Struct):
    parent: str | None = None
    message: _Message | None = None


class _Conversation(Struct):
    mapping: dict[str, _Node]
    current_node: str | None = None
    conversation_id: str | None = None
    id: str | None = None
    title: str | None = None


def matches(value: Any) -> bool:
    return has(value, "mapping")


def read(value: Any, draft: Draft) -> None:
    chat = convert(value, _Conversation)
    draft.name = chat.conversation_id or chat.id or chat.title
    parents = {key: node.parent for key, node in chat.mapping.items()}
    path = branch(parents, chat.current_node or _newest_leaf(chat.mapping))
    live = [message for key in path if (message := chat.mapping[key].message)]
    draft.skip(OFF_BRANCH, sum(bool(node.message) for node in chat.mapping.values()) - len(live))
    for message in live:
        _add(message, draft)


def _newest_leaf(nodes: dict[str, _Node]) -> str | None:
    inner = {node.parent for node in nodes.values()}
    times = {key: node.message.create_time or 0 for key, node in nodes.items() if node.message and key not in inner}
    return max(times, key=times.__getitem__, default=None)


def _add(message: _Message, draft: Draft) -> None:
    content, role, time = message.content, message.author.role, message.create_time
    parts = [part.get("text") if isinstance(part, dict) else part for part in content.parts or ()]
    draft.skip(FILES, parts.count(None))
    about_user = (content.user_profile, content.user_instructions, content.model_set_context)
    text = "\n".join(str(part) for part in (*parts, content.text, content.result, *about_user) if part)
    if content.content_type in ("thoughts", "reasoning_recap"):
        draft.skip(THINKING)
    elif not text and content.parts is None:
        draft.skip(f"messages of type {content.content_type!r} with no text")
    elif any(about_user):
        draft.say("system", text, time)
    elif role == "tool":
        draft.result(message.author.name or "tool", text, time)
    elif role == "assistant" and message.recipient and message.recipient != "all":
        draft.call(message.recipient, json.dumps({"input": text}, ensure_ascii=False), time)
    else:
        draft.say(role, text, time)
