"""A Cursor transcript: rows of `{role, message}`. Its calls have no ids, and their results are often left out."""

import json
from typing import Any, Literal

from msgspec import Struct, convert

from recentd.protocol.messages.reading import as_text
from recentd.scripts.transcripts.draft import BOOKKEEPING, Draft, any_row_has, has

NAME = "Cursor"


class _Block(Struct):
    type: str
    text: str = ""
    name: str = "tool"
    input: Any = {}
    content: Any = None


class _Message(Struct):
    content: list[_Block]


class _Row(Struct):
    role: Literal["system", "user", "assistant"]
    message: _Message


def matches(value: Any) -> bool:
    if not any_row_has(value, "role", "message"):
        return False
    return all(has(row, "message") and has(row["message"], "content") for row in value if has(row, "role"))


def read(value: Any, draft: Draft) -> None:
    rows = convert([row for row in value if has(row, "role")], list[_Row])
    draft.skip(BOOKKEEPING, len(value) - len(rows))
    for row in rows:
        for block in row.message.content:
            if block.type == "text":
                draft.say(row.role, block.text)
            elif block.type == "tool_use":
                draft.call(block.name, json.dumps(block.input, ensure_ascii=False))
            elif block.type == "tool_result":
                draft.result(block.name, as_text(block.content))
            else:
                draft.skip(f"blocks of type {block.type!r}")
