"""OpenAI chat messages: calls are a field of the assistant's message, and each result is a message of its own."""

# ruff: noqa: RUF012  (Shape declares these tables as class variables)

from typing import Any

from recentd.protocol.errors import BadRequest
from recentd.protocol.messages.reading import Call, Message, Reading, as_text, read_other_fields
from recentd.protocol.messages.shape import INTERRUPTED, Shape
from recentd.protocol.messages.shapes.ollama import OLLAMA


class Chat(Shape):
    result_roles = {"tool": "tool_call_id"}
    fields = ("tool_calls", "refusal")
    field_kinds = {
        "tool_calls": "calls", "function": "call", "custom": "call", "arguments": "json", "input": "arguments",
        "refusal": "text",
    }  # fmt: skip

    def read_field(self, field: str, value: Any, reading: Reading) -> bool:
        if field == "refusal":
            reading.text += as_text(value)
            return True
        if reading.role != "assistant":
            return False
        if not isinstance(value, list) or not all(isinstance(call, dict) for call in value):
            raise BadRequest("`tool_calls` must be a list of objects")
        for call in value:
            self._read_call(call, reading)
        return True

    def _read_call(self, call: dict[str, Any], reading: Reading) -> None:
        body_field = "function" if call.get("function") else "custom"
        body = call.get(body_field)
        known: tuple[str, ...] = ("id", "index") if isinstance(call.get("index"), int) else ("id",)
        if isinstance(body, dict):
            known += (body_field,)
        else:
            body = {}
        given = "arguments" if "arguments" in body else "input"
        id, arguments = as_text(call.get("id")), body.get(given)
        shape = self if id and ("type" in call or not isinstance(arguments, dict)) else OLLAMA
        reading.calls.append(Call(id, as_text(body.get("name")), as_text(arguments), shape))
        read_other_fields(call, known, reading)
        read_other_fields(body, ("name", given), reading)

    def missing_result(self, call: Call) -> Message:
        return {"role": "tool", "tool_call_id": call.id, "content": INTERRUPTED}


class FunctionCalling(Shape):
    """The older form: one call in a message, which is paired with its result by the function's name."""

    result_roles = {"function": "name"}
    fields = ("function_call",)
    field_kinds = {"function_call": "call", "arguments": "json"}

    def read_field(self, field: str, value: Any, reading: Reading) -> bool:
        if reading.role != "assistant" or not isinstance(value, dict):
            return False
        name = as_text(value.get("name"))
        reading.calls.append(Call(name, name, as_text(value.get("arguments")), self))
        read_other_fields(value, ("name", "arguments"), reading)
        return True

    def missing_result(self, call: Call) -> Message:
        return {"role": "function", "name": call.name, "content": INTERRUPTED}
