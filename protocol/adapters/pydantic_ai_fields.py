"""pydantic-ai's JSON messages as chat messages. `recentd import` uses this too, so it imports no pydantic-ai."""

import base64
from collections.abc import Mapping
from typing import Any

from recentd.protocol.messages import Message
from recentd.protocol.messages.reading import as_text

Fields = Mapping[str, Any]

# The parts of a request that a model reads. The others record which tools and settings are in force.
SPOKEN_PARTS = frozenset({
    "system-prompt", "instruction-delta", "user-prompt", "speech", "tool-return", "retry-prompt", "retry-feedback",
    "compaction", "capability",
})  # fmt: skip
_FILE_FIELDS = {
    "binary": "data", "uploaded-file": "file_id", "image-url": "url", "audio-url": "url", "video-url": "url",
    "document-url": "url",
}  # fmt: skip


def chat_messages(message: Fields) -> list[Message]:
    """A response is one chat message. A request is one for each part that a model reads."""
    if message["kind"] == "response":
        return [response_message(message["parts"])] if message["parts"] else []
    return [request_message(part) for part in message["parts"] if part["part_kind"] in SPOKEN_PARTS]


def request_message(part: Fields) -> Message:
    kind, content = part["part_kind"], part.get("content")
    if kind == "tool-return" or (kind == "retry-prompt" and part.get("tool_name")):
        return {"role": "tool", "tool_call_id": part["tool_call_id"], "content": _result(content)}
    if kind == "speech":
        return {"role": "user", "content": part.get("transcript") or _blocks([part.get("audio") or ""])}
    if kind in ("system-prompt", "instruction-delta") or part.get("rendering", {}).get("voice") == "instruction":
        return {"role": "system", "content": as_text(content)}
    if kind in ("user-prompt", "capability") and isinstance(content, list | dict):
        return {"role": "user", "content": _blocks(content if isinstance(content, list) else [content])}
    return {"role": "user", "content": as_text(content)}


def response_message(parts: list[Fields]) -> Message:
    blocks = [block for block in response_blocks(parts) if block]
    lone_text = len(blocks) == 1 and blocks[0]["type"] == "text"
    message: Message = {"role": "assistant", "content": blocks[0]["text"] if lone_text else blocks or ""}
    if not _signed(parts) and (thoughts := [part["content"] for part in parts if part["part_kind"] == "thinking"]):
        message["reasoning_content"] = "\n\n".join(thoughts)
    if calls := [_call(part) for part in parts if part["part_kind"] == "tool-call"]:
        message["tool_calls"] = calls
    return message


def response_blocks(parts: list[Fields]) -> list[Message | None]:
    """The block of `content` for each part. Calls and unsigned thinking have fields of their own, and so no block."""
    signed = _signed(parts)
    return [_response_block(part, signed) for part in parts]


def is_file(item: object) -> bool:
    """A tool's own data may have a `kind` too, so the fields that pydantic-ai always writes must be there."""
    if not isinstance(item, dict) or "media_type" not in item:
        return False
    return isinstance(item.get(_FILE_FIELDS.get(as_text(item.get("kind")), "")), str)


def file_block(file: Fields) -> Message:
    kind, media_type = file["kind"], file.get("media_type") or ""
    if kind == "uploaded-file":
        return {"type": "file", "file": {"file_id": file["file_id"]}}
    if kind == "binary":
        data = file["data"].replace("-", "+").replace("_", "/")  # pydantic writes the URL-safe alphabet
        medium, _, subtype = media_type.partition("/")
        if medium == "audio":
            return {"type": "input_audio", "input_audio": {"data": data, "format": subtype.replace("mpeg", "mp3")}}
        if medium == "text":
            return _text(base64.b64decode(data).decode(errors="replace"))
        url = f"data:{media_type};base64,{data}"
        if medium not in ("image", "video"):
            return {"type": "file", "file": {"file_data": url}}
    else:
        medium, url = kind.removesuffix("-url"), file["url"]
        if medium == "document":
            return {"type": "file", "file": {"file_url": url}}
    detail = {"detail": value} if (value := (file.get("vendor_metadata") or {}).get("detail")) else {}
    return {"type": f"{medium}_url", f"{medium}_url": {"url": url, **detail}}


def _response_block(part: Fields, signed: bool) -> Message | None:
    match part["part_kind"]:
        case "thinking" if signed:
            return {"type": "thinking", "thinking": part["content"], "signature": part.get("signature") or ""}
        case "thinking" | "tool-call":
            return None
        case "builtin-tool-call":
            arguments = part.get("args") or {}
            return {
                "type": "server_tool_use",
                "id": part["tool_call_id"],
                "name": part["tool_name"],
                "input": arguments,
            }
        case "builtin-tool-return":
            return {"type": "mcp_tool_result", "tool_use_id": part["tool_call_id"], "content": part["content"]}
        case "file":
            return file_block(part["content"])
        case _:
            return _text(as_text(part.get("content") or part.get("transcript")))


def _signed(parts: list[Fields]) -> bool:
    """OpenAI's reasoning is several parts with one signature, and they stay or go together."""
    return any(part.get("signature") for part in parts)


def _call(part: Fields) -> Message:
    function = {"name": part["tool_name"], "arguments": as_text(part.get("args") or {})}
    return {"id": part["tool_call_id"], "type": "function", "function": function}


def _result(content: Any) -> str | list[Message]:
    items = content if isinstance(content, list) else [content]
    if not any(map(is_file, items)):
        return as_text(content)
    return [file_block(item) if is_file(item) else _text(as_text(item)) for item in items]


def _blocks(items: list[Any]) -> list[Message]:
    blocks = []
    for item in items:
        if isinstance(item, str):
            blocks.append(_text(item))
        elif item["kind"] in _FILE_FIELDS:
            blocks.append(file_block(item))
        elif item["kind"] != "cache-point":
            blocks.append(_text(as_text(item.get("content") or item.get("value"))))
    return blocks


def _text(text: str) -> Message:
    return {"type": "text", "text": text}
