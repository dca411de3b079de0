"""A conversation in Claude.ai's `conversations.json`. A reply holds its tools' results, so it becomes several
OpenAI chat messages."""

import json
from itertools import groupby
from typing import Any, Literal

from msgspec import Struct, convert

from recentd.protocol.messages.reading import as_text
from recentd.scripts.transcripts.draft import FILES, OFF_BRANCH, THINKING, Draft, branch, has

NAME = "Claude.ai"


class _Block(Struct):
    type: str = "text"
    text: str | None = None
    name: str | None = None
    input: Any = {}
    content: Any = None


class _Attachment(Struct):
    file_name: str = ""
    extracted_content: str = ""


class _Message(Struct):
    sender: Literal["human", "assistant"]
    uuid: str = ""
    parent_message_uuid: str | None = None  # older exports have none, and no branches
    created_at: str | None = None
    text: str = ""
    content: list[_Block] = []
    attachments: list[_Attachment] = []
    files: list[Any] = []


class _Conversation(Struct):
    chat_messages: list[_Message]
    uuid: str | None = None
    name: str | None = None
    current_leaf_message_uuid: str | None = None


def matches(value: Any) -> bool:
    return has(value, "chat_messages")


def read(value: Any, draft: Draft) -> None:
    chat = convert(value, _Conversation)
    draft.name = chat.uuid or chat.name
    live = chat.chat_messages
    by_id = {message.uuid: message for message in live}
    # The first message's parent is an id that no message has.
    parents = {key: one.parent_message_uuid if one.parent_message_uuid in by_id else None for key, one in by_id.items()}
    if any(message.parent_message_uuid for message in live):
        live = [by_id[key] for key in branch(parents, chat.current_leaf_message_uuid or live[-1].uuid)]
    draft.skip(OFF_BRANCH, len(chat.chat_messages) - len(live))
    for message in live:
        _add(message, draft)


def _add(message: _Message, draft: Draft) -> None:
    role, time = "user" if message.sender == "human" else "assistant", message.created_at
    attached = [_Block(text=f"{file.file_name}\n{file.extracted_content}") for file in message.attachments]
    draft.skip(FILES, len(message.files))
    blocks = attached + (message.content or [_Block(text=message.text)])
    for kind, run in groupby(blocks, lambda block: "text" if block.text is not None else block.type):
        if kind == "text":
            draft.say(role, "\n\n".join(block.text for block in run if block.text), time)
            continue
        for block in run:
            if kind == "tool_use":
                draft.call(block.name or "tool", json.dumps(block.input, ensure_ascii=False), time)
            elif kind == "tool_result":
                parts = block.content if isinstance(block.content, list) else [block.content]
                texts = (part["text"] if has(part, "text") and part.get("type") == "text" else part for part in parts)
                draft.result(block.name or "tool", "\n".join(map(as_text, texts)), time)
            else:
                draft.skip(THINKING if kind == "thinking" else f"blocks of type {kind!r}")
