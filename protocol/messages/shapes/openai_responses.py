"""OpenAI Responses items: a turn of the model is several items, and only the messages among them have a role."""

# ruff: noqa: RUF012  (Shape declares these tables as class variables)

from collections.abc import Collection, Sequence
from typing import Any

from recentd.protocol.errors import BadRequest
from recentd.protocol.messages.reading import (
    ARGUMENT_FIELDS,
    ROLES,
    Call,
    Extra,
    Media,
    Message,
    Reading,
    Result,
    as_text,
    part_type,
    read_content,
    read_other_fields,
)
from recentd.protocol.messages.shape import INTERRUPTED, THINKING_OMITTED, Part, Shape

NO_REASONING: Message = {"type": "message", "role": "assistant", "content": THINKING_OMITTED}

_VALID_WITHOUT_ID = frozenset({"", "message", "function_call", "custom_tool_call"})
# A 1x1 PNG: a computer call takes no other answer than a screenshot.
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


class Responses(Shape):
    fields = ("type",)
    calls_span_messages = True
    omitted_reasoning = NO_REASONING
    field_kinds = {
        "output": "content", "arguments": "json", "input": "arguments", "action": "text", "operation": "text",
    }  # fmt: skip
    uncut_types = ("reasoning", "computer_call_output")
    user_part_types = ("input_text", "input_image", "input_file")
    user_text_type = "input_text"

    def recognises(self, message: Message) -> bool:
        return message.get("role") is None

    def read(self, message: Message) -> Reading:
        """An item without a role: a call, its output, reasoning, or the record of a hosted tool."""
        kind, call_id = part_type(message), message.get("call_id")
        if not kind or kind == "message" or kind in ("human", "ai", *ROLES):
            raise BadRequest("a message needs a `role`, or the `type` of a Responses item")
        if kind == "local_shell_call_output":
            call_id = call_id or message.get("id")
        if kind.endswith(("_call_output", "tool_search_output")) and isinstance(call_id, str):
            reading = Reading("tool")
            reading.results.append(Result(call_id, read_content(message.get("output"), reading), self))
            known: tuple[str, ...] = ("output", "call_id")
        elif kind.endswith("_call") and isinstance(call_id, str):
            known = tuple(field for field in ARGUMENT_FIELDS if field in message)[:1]
            arguments = as_text(message[known[0]]) if known else ""
            call = Call(call_id, as_text(message.get("name")) or kind, arguments, self, kind)
            reading, known = Reading("assistant", calls=[call], item=True), (*known, "call_id", "name")
        elif kind == "image_generation_call":
            drawing = Media("image", {"type": kind, "result": message.get("result")})
            reading, known = Reading("assistant", media=[drawing], item=True), ("result",)
            reading.extras.append(Extra(message | {"result": None}))
        else:
            reading = Reading("assistant", name=as_text(message.get("name")), extras=[Extra(message)], item=True)
            known = ("name",)
        read_other_fields(message, known, reading)
        return reading

    def read_field(self, field: str, value: Any, reading: Reading) -> bool:
        reading.item = reading.role == "assistant" and value == "message"
        reading.labels.append(as_text(value))
        return True

    def missing_result(self, call: Call) -> Message:
        if call.kind == "tool_search_call":
            return {"type": "tool_search_output", "call_id": call.id, "execution": "client", "tools": []}
        output: dict[str, Any] = {"type": f"{call.kind}_output", "call_id": call.id, "output": INTERRUPTED}
        if call.kind == "computer_call":
            output |= {"output": {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}, "status": "incomplete"}
        elif call.kind == "shell_call":
            output["output"] = [{"stdout": "", "stderr": INTERRUPTED, "outcome": {"type": "timeout"}}]
        elif call.kind == "apply_patch_call":
            output["status"] = "failed"
        elif call.kind == "local_shell_call":
            output["id"] = call.id
        return output

    def without_reasoning(self, turn: Sequence[Message]) -> list[Message] | None:
        if {part_type(item) for item in turn} - _VALID_WITHOUT_ID != {"reasoning"}:
            return None
        return [NO_REASONING if part_type(item) == "reasoning" else _without_id(item) for item in turn]

    def unlinked(self, turn: Sequence[Message]) -> dict[int, Message]:
        replacements, omitted = {}, False
        for index, item in enumerate(turn):
            omitted = item == NO_REASONING or (omitted and part_type(item) != "reasoning")
            if omitted:
                replacements[index] = _without_id(item)
        return replacements

    def text_part(self, text: str, replaced_types: Collection[str]) -> Part | None:
        if "output_text" in replaced_types:
            return {"type": "output_text", "text": text, "annotations": []}
        if any(kind in replaced_types for kind in self.user_part_types):
            return {"type": "input_text", "text": text}
        return None


def _without_id(item: Message) -> Message:
    """An item's id links it to the reasoning before it. It stays if the item is invalid without it."""
    if part_type(item) not in _VALID_WITHOUT_ID:
        return item
    return {field: value for field, value in item.items() if field != "id"}
