"""Anthropic messages: calls, results and signed thinking are blocks of `content`."""

# ruff: noqa: RUF012  (Shape declares these tables as class variables)

from recentd.protocol.messages.reading import Call, Reading, Result, as_text, read_content, read_other_fields
from recentd.protocol.messages.shape import INTERRUPTED, Part, Shape


class Anthropic(Shape):
    part_kinds = {"tool_use": "call", "tool_result": "result", "thinking": "thinking", "redacted_thinking": "thinking"}
    results_in_user_message = True
    field_kinds = {"input": "arguments"}

    def read_part(self, part: Part, reading: Reading) -> bool:
        kind = self.part_kinds[part["type"]]
        if kind == "call" and reading.role == "assistant":
            call = Call(as_text(part.get("id")), as_text(part.get("name")), as_text(part.get("input")), self)
            reading.calls.append(call)
            read_other_fields(part, ("type", "id", "name", "input"), reading)
        elif kind == "result" and reading.role == "user":
            text = read_content(part.get("content"), reading)
            reading.results.append(Result(as_text(part.get("tool_use_id")), text, self))
            flag = ("is_error",) if isinstance(part.get("is_error"), bool) else ()
            read_other_fields(part, ("type", "content", "tool_use_id", *flag), reading)
        elif kind == "thinking":
            reading.signed = True
            reading.opaque += len(as_text(part.get("signature"))) + len(as_text(part.get("data")))
            reading.unread.append(as_text(part.get("thinking")))
            read_other_fields(part, ("type", "thinking", "signature", "data"), reading)
        else:
            return False
        return True

    def missing_result(self, call: Call) -> Part:
        return {"type": "tool_result", "tool_use_id": call.id, "content": INTERRUPTED, "is_error": True}

    def orphan_result(self, result: Part, text: str, reading: Reading) -> list[str | Part]:
        """The result's own media are valid in a user message, so they stay."""
        alone = Reading("user")
        self.read_part(result, alone)
        return [{"type": "text", "text": text}, *(media.part for media in alone.media)]
