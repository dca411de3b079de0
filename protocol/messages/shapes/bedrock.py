"""Bedrock Converse: `{role, content}`, where each block has one field, such as `text`, `toolUse` or `toolResult`."""

# ruff: noqa: RUF012  (Shape declares these tables as class variables)

from typing import TYPE_CHECKING

from recentd.protocol.messages.reading import (
    MEDIA_KINDS,
    Call,
    Media,
    Message,
    Reading,
    Result,
    as_text,
    mapped,
    read_other_fields,
)
from recentd.protocol.messages.shape import INTERRUPTED, Part, PartKind
from recentd.protocol.messages.shapes.untyped import Untyped

if TYPE_CHECKING:
    from recentd.protocol.messages.shortening import Shortener


class Bedrock(Untyped):
    roles = {"user": "user", "assistant": "assistant", "system": "system"}
    assistant_role = "assistant"
    kinds_by_field = {
        "text": "text", "json": "text", "toolUse": "call", "toolResult": "result", "reasoningContent": "thinking",
        "image": "media", "document": "media", "video": "media", "audio": "media",
        "guardContent": "record", "citationsContent": "record", "searchResult": "record", "cachePoint": "fixed",
    }  # fmt: skip

    def recognises(self, message: Message) -> bool:
        content = message.get("content")
        if not content or not isinstance(content, list) or not isinstance(content[0], dict) or "type" in content[0]:
            return False
        return (
            as_text(message.get("role")) in self.roles
            and all(isinstance(block, dict) and "type" not in block for block in content)
            and any(map(self.field_of, content))
            and "tool_calls" not in message
        )

    def kind_of(self, part: object) -> PartKind | None:
        field = self.field_of(part)
        body = mapped(mapped(part).get(field))
        is_text = field == "document" and not {"text", "content"}.isdisjoint(mapped(body.get("source")))
        is_unsigned = "reasoningText" in body and not mapped(body["reasoningText"]).get("signature")
        is_hosted = field == "toolUse" and body.get("type") == "server_tool_use"
        return "record" if is_text or is_unsigned or is_hosted else self.kinds_by_field.get(field)

    def read_call(self, field: str, body: Part, reading: Reading) -> None:
        reading.calls.append(
            Call(as_text(body.get("toolUseId")), as_text(body.get("name")), as_text(body.get("input")), self)
        )
        read_other_fields(body, ("toolUseId", "name", "input"), reading)

    def read_result(self, body: Part, reading: Reading) -> None:
        content = body.get("content")
        text = self.read_parts(content, reading, in_result=True) if isinstance(content, list) else as_text(content)
        reading.results.append(Result(as_text(body.get("toolUseId")), text, self, body.get("status") == "error"))
        read_other_fields(body, ("toolUseId", "content"), reading)

    def media(self, field: str, part: Part) -> Media:
        return Media(MEDIA_KINDS[field], part)

    def missing_result(self, call: Call) -> Part:
        """It has no `status`, which only some models accept."""
        return {"toolResult": {"toolUseId": call.id, "content": [self.user_text(INTERRUPTED)]}}

    def shortened_body(self, body: Part, shortener: "Shortener") -> Part:
        if isinstance(content := body.get("content"), list):
            return body | {"content": self.shortened_parts(content, shortener)}
        return shortener.fields(body)
