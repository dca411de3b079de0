"""One reader for every provider's messages. Shapes are told apart by their fields."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from recentd.protocol.errors import BadRequest

Message = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]
Shape = Literal["chat", "function", "anthropic", "responses", "hosted"]
MediaKind = Literal["image", "thumbnail", "audio", "file"]

ROLES: dict[str, Role] = {
    "system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool",
    "function": "tool",
}  # fmt: skip
MEDIA_KINDS: dict[str, MediaKind] = {
    "image": "image", "image_url": "image", "input_image": "image", "computer_screenshot": "image",
    "input_audio": "audio", "audio": "audio", "audio_url": "audio",
    "file": "file", "input_file": "file", "document": "file", "video_url": "file",
}  # fmt: skip
TEXT_PARTS = frozenset({"text", "input_text", "output_text"})
RESPONSES_PARTS = frozenset({"input_text", "input_image", "input_file"})
SIGNED_PARTS = frozenset({"thinking", "redacted_thinking"})
THINKING_FIELDS = frozenset({"reasoning", "reasoning_content"})
ARGUMENT_FIELDS = ("arguments", "input", "action", "operation")
# Fields that say what a thing is, and that no model reads as text.
STRUCTURE = frozenset({"role", "type", "id", "status", "name", "call_id", "tool_call_id", "cache_control"})
# Where a medium keeps its bytes or their address.
PAYLOAD_FIELDS = frozenset({*MEDIA_KINDS, "source", "data", "url", "file_data", "file_url", "base64", "result"})
OPAQUE_FIELDS = frozenset({"signature", "encrypted_content", "thought_signature"})

_unpack = msgspec.msgpack.Decoder().decode
_to_json = msgspec.json.Encoder().encode


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # JSON text, as a rule; a model may have written anything
    shape: Shape
    kind: str = ""  # the Responses item type


class Result(Struct, frozen=True):
    call_id: str
    text: str
    shape: Shape


class Media(Struct, frozen=True):
    kind: MediaKind
    part: dict[str, Any]

    @property
    def labels(self) -> str:
        """All that is sent with the medium, such as its title."""
        return as_text(_without_payload(self.part))


class Extra(Struct, frozen=True):
    """A block that may hold readable text, such as a document or a hosted tool's record. It is counted as unread."""

    block: dict[str, Any]
    result: int | None = None  # the index of the result that holds it


class Reading(Struct, gc=False):
    """What a message holds, whatever its shape. A user message that holds only results has the role `tool`."""

    role: Role
    name: str = ""
    text: str = ""
    calls: list[Call] = []
    results: list[Result] = []
    media: list[Media] = []
    unread: list[str] = []  # all else that is sent: thinking, other blocks and unknown fields
    labels: list[str] = []  # ids, statuses, cache marks and empty fields, which cost nothing while they are few
    extras: list[Extra] = []
    opaque: int = 0  # characters of signatures and encrypted reasoning
    signed: bool = False  # holds thinking that is bound to everything before it
    item: bool = False  # one of the several Responses items that make up a model's turn


def read_packed(packed: bytes) -> Reading:
    """Reads a stored message."""
    return read(_unpack(packed))


def read(message: Message) -> Reading:
    """Raises BadRequest for what is no chat message."""
    role, content = message.get("role"), message.get("content")
    if role is None:
        return _read_item(message)
    if not isinstance(role, str) or role not in ROLES:
        raise BadRequest(f"`role` must be one of {', '.join(ROLES)}")
    reading = Reading(ROLES[role])
    if len(message) == 2 and isinstance(content, str) and reading.role != "tool":
        reading.text = content
        return reading
    if not isinstance(content, str | list | None):
        raise BadRequest("`content` must be text, a list of parts or null")

    reading.name = as_text(message.get("name"))
    reading.item = role == "assistant" and message.get("type") == "message"
    reading.text = _read_content(content, reading)
    if role == "tool":
        reading.results.append(Result(as_text(message.get("tool_call_id")), reading.text, "chat"))
    elif role == "function":
        reading.results.append(Result(reading.name, reading.text, "function"))
    if reading.role == "tool":
        reading.text = ""
    elif role == "user" and reading.results and all(part_type(part) == "tool_result" for part in content or ()):
        reading.role = "tool"

    for field, value in message.items():
        if field in ("role", "content", "name") or (field == "tool_call_id" and role == "tool"):
            continue
        if field in STRUCTURE or not value:
            reading.labels.append(as_text(value or field))
        elif field == "tool_calls" and role == "assistant":
            _read_chat_calls(value, reading)
        elif field == "function_call" and role == "assistant" and isinstance(value, dict):
            name = as_text(value.get("name"))
            reading.calls.append(Call(name, name, as_text(value.get("arguments")), "function"))
            _read_other_fields(value, ("name", "arguments"), reading)
        elif field == "refusal":
            reading.text += as_text(value)
        else:
            _read_unknown(field, value, reading)
    return reading


def part_type(part: object) -> str:
    kind = part.get("type") if isinstance(part, dict) else None
    return kind if isinstance(kind, str) else ""


def is_media(part: dict[str, Any]) -> bool:
    # A document given as plain text costs what its text costs.
    return part_type(part) in MEDIA_KINDS and part_type(part.get("source")) not in ("text", "content")


def call_body(call: dict[str, Any]) -> dict[str, Any]:
    """The part of a chat tool call that holds its name and arguments."""
    body = call.get("function") or call.get("custom")
    return body if isinstance(body, dict) else {}


def _read_content(content: object, reading: Reading, *, nested: bool = False) -> str:
    """Returns the text of `content`, and adds all else in it to `reading`."""
    if isinstance(content, dict) and is_media(content):
        content = [content]
    if not isinstance(content, list):
        return as_text(content)
    texts, calls, results, media, unread = [], reading.calls, reading.results, reading.media, reading.unread
    for part in content:
        kind = part_type(part)
        if isinstance(part, str):
            texts.append(part)
        elif kind in TEXT_PARTS:
            texts.append(as_text(part.get("text")))
            if len(part) > 2 or "text" not in part:
                _read_other_fields(part, ("type", "text"), reading)
        elif kind == "refusal":
            texts.append(as_text(part.get("refusal")))
            _read_other_fields(part, ("type", "refusal"), reading)
        elif kind == "tool_use" and reading.role == "assistant" and not nested:
            calls.append(
                Call(as_text(part.get("id")), as_text(part.get("name")), as_text(part.get("input")), "anthropic")
            )
            _read_other_fields(part, ("type", "id", "name", "input"), reading)
        elif kind == "tool_result" and reading.role == "user" and not nested:
            text = _read_content(part.get("content"), reading, nested=True)
            results.append(Result(as_text(part.get("tool_use_id")), text, "anthropic"))
            flag = ("is_error",) if isinstance(part.get("is_error"), bool) else ()
            _read_other_fields(part, ("type", "content", "tool_use_id", *flag), reading)
        elif kind in SIGNED_PARTS and not nested:
            reading.signed = True
            reading.opaque += len(as_text(part.get("signature"))) + len(as_text(part.get("data")))
            unread.append(as_text(part.get("thinking")))
            _read_other_fields(part, ("type", "thinking", "signature", "data"), reading)
        elif kind and is_media(part):
            source = part.get("image_url")
            detail = (source if isinstance(source, dict) else part).get("detail")
            media.append(Media("thumbnail" if detail == "low" else MEDIA_KINDS[kind], part))
        else:
            unread.append(as_text(_without_opaque(part, reading)))
            if isinstance(part, dict):
                reading.extras.append(Extra(part, len(results) if nested or reading.role == "tool" else None))
    return "\n".join(texts)


def _read_chat_calls(calls: object, reading: Reading) -> None:
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise BadRequest("`tool_calls` must be a list of objects")
    for call in calls:
        body = call_body(call)
        given = "arguments" if "arguments" in body else "input"
        arguments = as_text(body.get(given))
        reading.calls.append(Call(as_text(call.get("id")), as_text(body.get("name")), arguments, "chat"))
        known = [field for field in ("function", "custom") if call.get(field) is body][:1]
        known += ["index"] * isinstance(call.get("index"), int)
        _read_other_fields(call, ("id", *known), reading)
        _read_other_fields(body, ("name", given), reading)


def _read_item(item: Message) -> Reading:
    """A Responses item that is no message: a call, its output, reasoning, or the record of a hosted tool."""
    kind, call_id = part_type(item), item.get("call_id")
    if not kind or kind == "message" or kind in ("human", "ai", *ROLES):
        raise BadRequest("a message needs a `role`, or the `type` of a Responses item")
    if kind == "local_shell_call_output":
        call_id = call_id or item.get("id")
    if kind.endswith(("_call_output", "tool_search_output")) and isinstance(call_id, str):
        reading = Reading("tool")
        reading.results.append(Result(call_id, _read_content(item.get("output"), reading, nested=True), "responses"))
        known: tuple[str, ...] = ("output", "call_id")
    elif kind.endswith("_call") and isinstance(call_id, str):
        known = tuple(field for field in ARGUMENT_FIELDS if field in item)[:1]
        arguments = as_text(item[known[0]]) if known else ""
        call = Call(call_id, as_text(item.get("name")) or kind, arguments, "responses", kind)
        reading, known = Reading("assistant", calls=[call], item=True), (*known, "call_id", "name")
    elif kind == "image_generation_call":
        drawing = Media("image", {"type": kind, "result": item.get("result")})
        reading, known = Reading("assistant", media=[drawing], item=True), ("result",)
        reading.extras.append(Extra(item | {"result": None}))
    else:
        reading = Reading("assistant", name=as_text(item.get("name")), extras=[Extra(item)], item=True)
        known = ("name",)
    _read_other_fields(item, known, reading)
    return reading


def _read_other_fields(source: dict[str, Any], known: tuple[str, ...], reading: Reading) -> None:
    for field, value in source.items():
        if field in known:
            continue
        if field in STRUCTURE or not value:
            reading.labels.append(as_text(value or field))
        else:
            _read_unknown(field, value, reading)


def _read_unknown(field: str, value: object, reading: Reading) -> None:
    if field in THINKING_FIELDS and isinstance(value, str):
        reading.unread.append(value)
    elif field == "audio" and isinstance(value, dict):
        reading.media.append(Media("audio", value))
    elif rest := _without_opaque({field: value}, reading):
        reading.unread.append(as_text(rest))


def _without_opaque(value: Any, reading: Reading) -> Any:
    if isinstance(value, list):
        return [_without_opaque(element, reading) for element in value]
    if not isinstance(value, dict):
        return value
    if is_media(value):
        reading.media.append(Media(MEDIA_KINDS[value["type"]], value))
        return None
    reading.opaque += sum(len(as_text(value[field])) for field in OPAQUE_FIELDS & value.keys())
    return {field: _without_opaque(inner, reading) for field, inner in value.items() if field not in OPAQUE_FIELDS}


def _without_payload(holder: dict[str, Any]) -> dict[str, Any]:
    return {
        field: _without_payload(value) if field in PAYLOAD_FIELDS and isinstance(value, dict) else value
        for field, value in holder.items()
        if not (field in PAYLOAD_FIELDS and isinstance(value, str))
    }


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else _to_json(value).decode()
