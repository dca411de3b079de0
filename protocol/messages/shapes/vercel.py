"""The Vercel AI SDK's `ModelMessage`: calls are parts of the assistant's message, and results of a `tool` message."""

# ruff: noqa: RUF012  (Shape declares these tables as class variables)

from typing import TYPE_CHECKING

from recentd.protocol.messages.reading import (
    Call,
    Message,
    Reading,
    Result,
    as_text,
    listed,
    mapped,
    read_content,
    read_other_fields,
)
from recentd.protocol.messages.shape import INTERRUPTED, Part, PartKind, Shape

if TYPE_CHECKING:
    from recentd.protocol.messages.shortening import Shortener

_APPROVAL = "tool-approval-request"


class Vercel(Shape):
    """Version 4 of the SDK has `args` for `input`, and a bare `result` for `output`."""

    part_kinds = {
        "tool-call": "call", "tool-result": "result", _APPROVAL: "call", "tool-approval-response": "result",
        "reasoning": "thinking",
    }  # fmt: skip
    field_kinds = {"input": "arguments", "args": "arguments"}

    def kind_of(self, part: object) -> PartKind | None:
        kind = super().kind_of(part)
        if kind != "thinking":
            return kind
        options = listed(list(mapped(mapped(part).get("providerOptions")).values()))
        return kind if any("signature" in given or "redactedData" in given for given in options) else "record"

    def read_part(self, part: Part, reading: Reading) -> bool:
        kind, approval = self.kind_of(part), "approvalId" in part
        id_field = "approvalId" if approval else "toolCallId"
        id = as_text(part.get(id_field))
        if kind == "call" and reading.role == "assistant" and not part.get("providerExecuted"):
            given = "args" if "args" in part else "input"
            name = "approval" if approval else as_text(part.get("toolName"))
            reading.calls.append(Call(id, name, as_text(part.get(given)), self, _APPROVAL if approval else given))
            read_other_fields(part, ("type", id_field, "toolName", given), reading)
        elif kind == "result" and reading.role == "tool":
            output = mapped(part.get("output"))
            form, value = as_text(output.get("type")), output.get("value", output.get("reason", part.get("output")))
            if approval:
                value = (
                    f"{'Approved' if part.get('approved') else 'Not approved'}. {as_text(part.get('reason'))}".strip()
                )
            text = read_content(value, reading) if form == "content" else as_text(part.get("result", value))
            error = form.startswith(("error", "execution-denied")) or part.get("isError") is True
            reading.results.append(Result(id, text, self, error))
            reading.unread.append(as_text(part.get("toolName")))
            read_other_fields(part, ("type", id_field, "toolName", "output", "result", "approved", "reason"), reading)
            if "value" in output or "reason" in output:
                read_other_fields(output, ("type", "value" if "value" in output else "reason"), reading)
        else:
            reading.signed |= kind == "thinking"
            return False
        return True

    def missing_result(self, call: Call) -> Message:
        part: Part = {"type": "tool-result", "toolCallId": call.id, "toolName": call.name}
        if call.kind == _APPROVAL:
            part = {"type": "tool-approval-response", "approvalId": call.id, "approved": False}
        elif call.kind == "args":
            part |= {"result": INTERRUPTED, "isError": True}
        else:
            part["output"] = {"type": "error-text", "value": INTERRUPTED}
        return {"role": "tool", "content": [part]}

    def shortened_part(self, part: Part, shortener: "Shortener") -> Part:
        if "result" in part:
            return part | {"result": shortener.arguments(part["result"])}
        if "value" not in (output := mapped(part.get("output"))):
            return shortener.fields(part)
        shorten = shortener.content if output.get("type") == "content" else shortener.arguments
        return part | {"output": output | {"value": shorten(output["value"])}}
