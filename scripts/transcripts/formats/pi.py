"""A pi session log: a header, then a tree of rows. Its messages become Anthropic's."""

from typing import Any

from msgspec import Struct, convert

from recentd.protocol.errors import BadRequest
from recentd.scripts.transcripts.draft import (
    BOOKKEEPING,
    OFF_BRANCH,
    OWN_SUMMARIES,
    THINKING,
    Draft,
    any_row_has,
    branch,
)

NAME = "pi"


class _Block(Struct, rename="camel"):
    type: str
    text: str = ""
    thinking: str = ""
    thinking_signature: str | None = None
    redacted: bool = False
    id: str = ""
    name: str = ""
    arguments: Any = {}
    data: str = ""
    mime_type: str = ""


class _Message(Struct, rename="camel"):
    role: str
    content: str | list[_Block] = ""
    api: str = ""
    tool_call_id: str = ""
    is_error: bool = False
    command: str = ""
    output: str = ""
    exclude_from_context: bool = False
    sections: dict[str, str | None] = {}


class _Row(Struct, rename="camel"):
    type: str
    id: str = ""  # the first version has none, and no branches
    parent_id: str | None = None
    timestamp: str | None = None
    message: _Message | None = None
    content: str | list[_Block] = ""
    summary: str = ""


def matches(value: Any) -> bool:
    return isinstance(value, list) and any_row_has(value[:1], "type", "id", "cwd") and value[0]["type"] == "session"


def read(value: Any, draft: Draft) -> None:
    rows = convert(value, list[_Row])[1:]
    if rows and rows[-1].id:
        live = set(branch({row.id: row.parent_id for row in rows}, rows[-1].id))
        draft.skip(OFF_BRANCH, sum(row.id not in live for row in rows if row.message))
        rows = [row for row in rows if row.id in live]
    for row in rows:
        if row.message:
            _add(row.message, row.timestamp, draft)
        elif row.type == "custom_message":
            _add(_Message("user", row.content), row.timestamp, draft)
        elif row.type == "branch_summary":
            draft.say("user", f"A summary of a branch that was left:\n{row.summary}", row.timestamp)
        else:
            draft.skip(OWN_SUMMARIES if row.type == "compaction" else BOOKKEEPING)


def _add(message: _Message, time: str | None, draft: Draft) -> None:
    content = message.content if isinstance(message.content, str) else _blocks(message.content, message.api, draft)
    match message.role:
        case "user" | "assistant":
            draft.say(message.role, content, time)
        case "custom" | "hookMessage":
            draft.say("user", content, time)
        case "system":
            draft.say("system", content or "\n\n".join(filter(None, message.sections.values())), time)
        case "toolResult":
            block = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content}
            draft.add_result_block(block | {"is_error": True} if message.is_error else block, time)
        case "bashExecution" if message.exclude_from_context:
            draft.skip("messages hidden from the model")
        case "bashExecution":
            draft.say("user", f"$ {message.command}\n{message.output}", time)
        case role:
            raise BadRequest(f"a message has the unknown role {role!r}")


def _blocks(blocks: list[_Block], api: str, draft: Draft) -> list[dict[str, Any]]:
    converted: list[dict[str, Any]] = []
    for block in blocks:
        match block.type:
            case "text":
                converted += [{"type": "text", "text": block.text}] if block.text else []
            case "toolCall":
                converted.append({"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments})
            case "image":
                source = {"type": "base64", "media_type": block.mime_type, "data": block.data}
                converted.append({"type": "image", "source": source})
            case "thinking" if api != "anthropic-messages" or not block.thinking_signature:
                draft.skip(THINKING)
            case "thinking" if block.redacted:
                converted.append({"type": "redacted_thinking", "data": block.thinking_signature})
            case "thinking":
                converted.append(
                    {"type": "thinking", "thinking": block.thinking, "signature": block.thinking_signature}
                )
            case kind:
                raise BadRequest(f"a message has a block of the unknown type {kind!r}")
    return converted
