"""OpenAI Responses items: a turn of the model is several items, and only the messages among them have a role."""

# ruff: noqa: RUF012  (Shape declares these tables as class variables)

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeGuard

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
    listed,
    part_type,
    read_content,
    read_other_fields,
    without,
)
from recentd.protocol.messages.shape import INTERRUPTED, ORPHAN_HEADING, THINKING_OMITTED, Effect, Part, Shape
from recentd.protocol.messages.shapes.openai_settings import setting_effects

if TYPE_CHECKING:
    from recentd.protocol.messages.shortening import Shortener

ItemKind = Literal[
    "message",
    "call",  # pairs with a result by `call_id`. Without one, the provider ran it, and it is a record.
    "result",
    "approval request",  # pairs with a response, which may come after a user's message
    "approval response",
    "program",  # stays with the calls that it makes and with its output; never shortened
    "program output",
    "reasoning",  # stays with the item after it; whole, or left out
    "record",  # counted whole, quoted and shortened, as an unknown item is
    "fixed",  # never shortened
    "setting",  # never shortened, and lasts
]
_TOOLS = (
    "function", "custom_tool", "computer", "local_shell", "shell", "apply_patch", "clock", "video_metadata",
    "video_read",
)  # fmt: skip
ITEM_KINDS: dict[str, ItemKind] = {
    "message": "message", "reasoning": "reasoning", "program": "program", "program_output": "program output",
    **{f"{tool}_call": "call" for tool in _TOOLS}, "tool_search_call": "call",
    **{f"{tool}_call_output": "result" for tool in _TOOLS}, "tool_search_output": "result",
    "mcp_approval_request": "approval request", "mcp_approval_response": "approval response",
    "file_search_call": "record", "web_search_call": "record", "code_interpreter_call": "record", "mcp_call": "record",
    "image_generation_call": "record", "agent_message": "record", "multi_agent_call": "record",
    "multi_agent_call_output": "record",
    "mcp_list_tools": "fixed", "item_reference": "fixed", "compaction_trigger": "fixed",
    "current_time_reminder": "fixed",
    "configuration_update": "setting", "additional_tools": "setting", "compaction": "setting",
    "reasoning_deadline": "setting",
}  # fmt: skip

NO_REASONING: Message = {"type": "message", "role": "assistant", "content": THINKING_OMITTED}

_USER_PARTS = ("input_text", "input_image", "input_file")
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
        "code": "text", "queries": "text",
    }  # fmt: skip
    uncut_types = (
        "computer_call_output", "tool_search_output",
        *(name for name, kind in ITEM_KINDS.items() if kind in ("reasoning", "program", "fixed", "setting")),
    )  # fmt: skip

    def recognises(self, message: Message) -> bool:
        return message.get("role") is None

    def read(self, message: Message) -> Reading:
        """An item without a role: a call, its output, reasoning, a setting, or the record of a hosted tool."""
        name, call_id = part_type(message), message.get("call_id")
        is_reference = isinstance(message.get("id"), str) and message.keys() <= {"id", "type"}
        if not (name or is_reference) or name in ("message", "human", "ai", *ROLES):
            raise BadRequest("a message needs a `role`, or the `type` of a Responses item")
        if name == "local_shell_call_output":
            call_id = call_id or message.get("id")
        kind = ITEM_KINDS.get(name) or ("result" if name.endswith("_call_output") else name.rpartition("_")[2])
        if kind == "result" and isinstance(call_id, str):
            reading, known = self._read_result(message, call_id)
        elif kind == "call" and isinstance(call_id, str):
            reading, known = self._read_call(message, call_id)
        elif kind == "approval request":
            reading, known = self._read_call(message, as_text(message.get("id")))
            reading.link("approval", self, message.get("id"))
            reading.link("pending", self, _approved(message.get("id")))
        elif kind == "approval response":
            answer = f"{'Approved' if message.get('approve') else 'Not approved'}. {as_text(message.get('reason'))}"
            result = Result(as_text(message.get("approval_request_id")), answer.strip(), self)
            reading, known = Reading("tool", results=[result]), ("approval_request_id", "approve", "reason")
        elif name == "image_generation_call":
            drawing = Media("image", {"type": name, "result": message.get("result")})
            reading, known = Reading("assistant", media=[drawing], item=True), ("result",)
            reading.extras.append(Extra(message | {"result": None}))
        else:
            reading = Reading("assistant", name=as_text(message.get("name")), extras=[Extra(message)], item=True)
            reading.reasoning, known = name == "reasoning", ("name",)
            if kind in ("program", "program output"):
                reading.link("starts" if kind == "program" else "ends", self, call_id)
            elif request := message.get("approval_request_id"):
                reading.link("names", self, _approved(request))
        reading.lasts = kind == "setting" or name == "tool_search_output"
        read_other_fields(message, known, reading)
        return reading

    def _read_call(self, item: Message, id: str) -> tuple[Reading, tuple[str, ...]]:
        given = tuple(field for field in ARGUMENT_FIELDS if field in item)[:1]
        name = part_type(item)
        call = Call(id, as_text(item.get("name")) or name, as_text(item[given[0]]) if given else "", self, name)
        reading = Reading("assistant", calls=[call], item=True)
        if item.get("async") is True:
            reading.link("pending", self, id)
        if program := _program(item):
            reading.link("names", self, program)
            reading.link("programmatic", self, id)
        return reading, (*given, "call_id", "name")

    def _read_result(self, item: Message, id: str) -> tuple[Reading, tuple[str, ...]]:
        reading, output = Reading("tool"), item.get("output")
        if _is_video(output):
            reading.media += [Media("image", frame) for frame in listed(output.get("frames"))]
            reading.media += [Media("audio", sound) for sound in listed([output.get("audio")])]
            output = None
        reading.results.append(Result(id, read_content(output, reading), self, item.get("status") == "failed"))
        return reading, ("output", "call_id")

    def read_field(self, field: str, value: Any, reading: Reading) -> bool:
        reading.item = reading.role == "assistant" and value == "message"
        reading.lasts |= value == "additional_tools"
        reading.labels.append(as_text(value))
        return True

    def missing_result(self, call: Call) -> Message:
        if call.kind == "tool_search_call":
            return {"type": "tool_search_output", "call_id": call.id, "execution": "client", "tools": []}
        if call.kind == "mcp_approval_request":
            return {"type": "mcp_approval_response", "approval_request_id": call.id, "approve": False}
        output: dict[str, Any] = {"type": f"{call.kind}_output", "call_id": call.id, "output": INTERRUPTED}
        if call.kind == "computer_call":
            output |= {"output": {"type": "computer_screenshot", "image_url": _BLANK_SCREEN}, "status": "incomplete"}
        elif call.kind == "shell_call":
            output["output"] = [{"stdout": "", "stderr": INTERRUPTED, "outcome": {"type": "timeout"}}]
        elif call.kind == "apply_patch_call":
            output["status"] = "failed"
        elif call.kind == "local_shell_call":
            output["id"] = call.id
        elif call.kind == "clock_call":
            output["id"] = f"{call.id}_output"
        elif call.kind == "video_read_call":
            output |= {"execution": "client", "status": "completed"}
        return output

    def mended(self, messages: Sequence[Message], lost: Collection[str]) -> dict[int, list[Message]]:
        replacements: dict[int, list[Message]] = {}
        endings = []
        for at, item in enumerate(messages):
            name, id = part_type(item), as_text(item.get("call_id"))
            if name == "program" and id in lost:
                ending = {"type": "program_output", "id": f"{id}_output", "call_id": id, "result": INTERRUPTED}
                endings.append(ending | {"status": "incomplete"})
            elif name == "program_output" and id in lost:
                replacements[at] = [NO_REASONING | {"content": f"{ORPHAN_HEADING}\n{as_text(item.get('result'))}"}]
                if at and part_type(messages[at - 1]) == "reasoning":
                    replacements[at - 1] = [NO_REASONING]
            elif name == "mcp_call" and _approved(item.get("approval_request_id")) in lost:
                replacements[at] = [without(item, "approval_request_id")]
        programs = {as_text(item.get("call_id")) for item in messages if part_type(item) == "program"}
        for at, item in enumerate(messages):
            if (program := _program(item)) in lost and program not in programs:
                replacements[at] = [without(item, "caller")]
        if endings:
            last = max(at for at, item in enumerate(messages) if item.get("role") in (None, "assistant"))
            replacements[last] = replacements.get(last, [messages[last]]) + endings
        return replacements

    def without_reasoning(self, turn: Sequence[Message]) -> list[Message] | None:
        if {part_type(item) for item in turn} - _VALID_WITHOUT_ID != {"reasoning"}:
            return None
        return [NO_REASONING if part_type(item) == "reasoning" else _without_id(item) for item in turn]

    def unlinked(self, turn: Sequence[Message], omitted: bool) -> dict[int, Message]:
        replacements = {}
        for index, item in enumerate(turn):
            omitted = item == NO_REASONING or (omitted and part_type(item) != "reasoning")
            if omitted:
                replacements[index] = _without_id(item)
        return replacements

    def effects(self, messages: Sequence[Message]) -> Iterator[Effect]:
        return setting_effects(messages)

    def shortened(self, message: Message, shortener: "Shortener") -> Message:
        if _is_video(message.get("output")):
            return message | {"output": "[video left out]"} if shortener.bare else message
        short = shortener.fields(message)
        if part_type(message) == "program_output":
            return short | {"result": shortener.strings(message.get("result"))}
        return short | {field: None for field in ("result", "outputs") if field in message and field not in short}

    def requires(self, part: Part) -> bool:
        return part_type(part) in _USER_PARTS

    def user_text(self, text: str) -> Part:
        return {"type": "input_text", "text": text}

    def text_part(self, text: str, replaced_types: Collection[str]) -> Part | None:
        if "output_text" in replaced_types:
            return {"type": "output_text", "text": text, "annotations": []}
        if any(kind in replaced_types for kind in _USER_PARTS):
            return self.user_text(text)
        return None


def _without_id(item: Message) -> Message:
    """An item's id links it to the reasoning before it. It stays if the item is invalid without it."""
    return without(item, "id") if part_type(item) in _VALID_WITHOUT_ID and len(item) > 1 else item


def _program(item: Message) -> str:
    """The id of the program that made this call or gets this result, if any."""
    caller = item.get("caller")
    return as_text(caller.get("caller_id")) if isinstance(caller, dict) else ""


def _approved(request_id: object) -> str:
    """The id that links an approval request to the call which it allows."""
    return f"approved {as_text(request_id)}"


def _is_video(output: object) -> TypeGuard[dict[str, Any]]:
    return isinstance(output, dict) and "type" not in output and ("frames" in output or "audio" in output)
