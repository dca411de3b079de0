"""Gemini `contents`: `{role, parts}`. The REST API spells fields in camelCase, and the Python SDK in snake_case."""

# ruff: noqa: RUF012  (Shape declares these tables as class variables)

from typing import TYPE_CHECKING

from recentd.protocol.messages.reading import (
    Call,
    Media,
    Message,
    Reading,
    Result,
    as_text,
    listed,
    mapped,
    media_kind,
    read_other_fields,
    without,
)
from recentd.protocol.messages.shape import INTERRUPTED, Part, PartKind
from recentd.protocol.messages.shapes.untyped import Untyped

if TYPE_CHECKING:
    from recentd.protocol.messages.shortening import Shortener


class Gemini(Untyped):
    parts_field = "parts"
    roles = {"user": "user", "model": "assistant", "system": "system", "function": "user", "tool": "user"}
    assistant_role = "model"
    kinds_by_field = {
        "text": "text", "functionCall": "call", "function_call": "call",
        "functionResponse": "result", "function_response": "result",
        "inlineData": "media", "inline_data": "media", "fileData": "media", "file_data": "media",
    }  # fmt: skip
    ids_optional = True
    calls_span_messages = True  # a streamed reply is kept as one message for each chunk

    def recognises(self, message: Message) -> bool:
        if "parts" not in message or "content" in message or as_text(message.get("role") or "user") not in self.roles:
            return False
        parts = message["parts"]
        return isinstance(parts, list) and all(
            isinstance(part, dict) and "type" not in part and "part_kind" not in part for part in parts
        )

    def kind_of(self, part: object) -> PartKind | None:
        kind = super().kind_of(part)
        return "record" if kind == "text" and mapped(part).get("thought") else kind

    def read_call(self, field: str, body: Part, reading: Reading) -> None:
        reading.calls.append(
            Call(as_text(body.get("id")), as_text(body.get("name")), as_text(body.get("args")), self, field)
        )
        read_other_fields(body, ("id", "name", "args"), reading)

    def read_result(self, body: Part, reading: Reading) -> None:
        id, name, response = as_text(body.get("id")), as_text(body.get("name")), body.get("response")
        error = bool(mapped(response).get("error"))
        if len(mapped(response)) == 1:  # as a rule "output", "result" or "error"
            [(key, value)] = mapped(response).items()
            if key in ("output", "result", "content", "error"):
                response = value
                reading.unread.append(key)
        text = as_text(response) + self.read_parts(listed(body.get("parts")), reading, in_result=True)
        reading.results.append(Result(id, text, self, error, "" if id else name))
        reading.unread.append(name)
        read_other_fields(body, ("id", "name", "response", "parts"), reading)

    def media(self, field: str, part: Part) -> Media:
        return Media(media_kind(mapped(part[field])), part)

    def missing_result(self, call: Call) -> Part:
        body = {"name": call.name, "response": {"error": INTERRUPTED}} | ({"id": call.id} if call.id else {})
        return {"function_response" if call.kind == "function_call" else "functionResponse": body}

    def shortened_body(self, body: Part, shortener: "Shortener") -> Part:
        short = {field: shortener.arguments(body[field]) for field in ("args", "response") if field in body}
        return (without(body, "parts") if shortener.bare else body) | short
