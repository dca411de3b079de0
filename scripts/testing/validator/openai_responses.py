"""OpenAI Responses: a flat list of items, which name each other by id."""

import functools
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from recentd.scripts.testing.validator.rules import (
    COMPACTION,
    Effect,
    Message,
    Rules,
    blocks,
    is_broken_json,
    object_at,
    objects,
)

_OWN_PARTS = ("input_text", "input_image", "input_file", "input_video", "output_text")
_CLIENT_ITEMS = ("mcp_approval_response", "configuration_update", "compaction_trigger")


class Responses(Rules):
    def __init__(self, history: Sequence[Message], *, request: bool = False) -> None:
        super().__init__(history, request=request)
        self._previous: Message = {}
        self._calls: dict[str, Message] = {}
        self._running: set[str] = set()  # calls whose output may come at any later place
        self._programs: set[str] = set()
        self._approvals: dict[str, bool] = {}  # the open requests, and whether the user has written since
        self._ids: set[str] = set()
        self._has_references = False

    def recognises(self, message: Message) -> bool:
        return bool(_type(message)) or _has_own_parts(message)

    def message_faults(self, message: Message) -> Iterator[str]:
        if blocks(message, "text") and _has_own_parts(message):
            yield "its parts are of two shapes"
        if not self.request and is_broken_json(message.get("arguments")):
            yield "a call's arguments are not JSON"

    def native_faults(self, previous: Message, message: Message) -> Iterator[str]:
        if blocks(message, "text", "image_url") and (self.request or not _has_own_parts(message)):
            yield "a part has a type of chat completions"
        if blocks(message, "input_text" if message.get("role") == "assistant" else "output_text"):
            yield "a part has a type of the other role"

    def calls(self, message: Message) -> list[Any]:
        call_id = message.get("call_id")
        if not _type(message).endswith("_call") or not call_id:
            return []
        self._calls[str(call_id)] = message
        if message.get("async") or self.request:  # only compatible servers need the output right after its call
            self._running.add(str(call_id))
            return []
        return [call_id]

    def results(self, message: Message) -> list[Any]:
        return [call_id] if (call_id := _answered(message)) else []

    def may_come_before_results(self, message: Message) -> bool:
        return _is_the_models(message) and not self._answering

    def takes_late_result(self, call_id: Any) -> bool:
        running = call_id in self._running
        self._running.discard(call_id)
        return running or self._has_references  # the call may be behind a reference

    def next_faults(self, message: Message) -> Iterator[str]:
        yield from self._reasoning_faults(message)
        yield from self._output_faults(message)
        yield from self._link_faults(message)
        yield from super().next_faults(message)
        self._previous = message
        self._has_references |= _is_reference(message)

    def final_faults(self) -> Iterator[str]:
        for request, passed_over in self._approvals.items():
            if passed_over or self.request:
                yield f"the approval request {request} has no response"
        if self.request:
            yield from (
                f"the call {call} has no result" for call in self._running if not self._calls[call].get("async")
            )
            if _type(self._previous) == "reasoning":
                yield "a reasoning item lacks the item that followed it"

    def effects(self, message: Message) -> Iterator[Effect]:
        match _type(message) or message.get("type"):
            case "compaction":
                yield COMPACTION, message.get("encrypted_content")
            case "additional_tools" | "tool_search_output":
                yield from _tool_effects(message.get("tools"), offered=True)
            case "configuration_update":
                for group in ("reasoning", "text"):
                    yield from ((f"{group}.{name}", value) for name, value in object_at(message, group).items())
                tools = object_at(message, "tools")
                if tools.get("replace") is not None:
                    yield "the list of tools", tools["replace"]
                yield from _tool_effects(tools.get("replace") or tools.get("add"), offered=True)
                yield from _tool_effects(tools.get("remove"), offered=False)

    def unread(self, message: Message) -> list[object]:
        return [message.get("output")] if _program_of(self._calls.get(_answered(message), {})) else []

    def _reasoning_faults(self, message: Message) -> Iterator[str]:
        if _type(self._previous) == "reasoning":
            follower = self._followers.get(str(self._previous.get("id")))
            if not _is_the_models(message) or (follower and follower != message.get("id")):
                yield "a reasoning item lacks the item that followed it"
        elif str(message.get("id")) in self._reasoned:
            yield "an item lacks the reasoning that preceded it"

    def _output_faults(self, message: Message) -> Iterator[str]:
        call_id = _answered(message)
        if not (call := self._calls.get(call_id)):
            return
        if _type(message) not in (f"{_type(call)}_output", _type(call).removesuffix("call") + "output"):
            yield f"the result for {call_id} is of the wrong type for a {_type(call)}"
        written = self._outputs.get(call_id)
        if _program_of(call) and written and written.get("output") != message.get("output"):
            yield f"the result for {call_id}, which a program reads, was changed"
        if call.get("async") and self.history and not written:
            yield f"the call {call_id} was closed while it was running"

    def _link_faults(self, message: Message) -> Iterator[str]:
        kind, item_id = _type(message), str(message.get("id"))
        if kind == "program":
            self._programs.add(str(message.get("call_id")))
        program = str(message.get("call_id")) if kind == "program_output" else _program_of(message)
        if program and program not in self._programs:
            yield f"it names the program {program}, which is not before it"
        if kind == "mcp_approval_request":
            self._approvals[item_id] = False
        elif kind == "mcp_approval_response":
            if self._approvals.pop(request := str(message.get("approval_request_id")), None) is None:
                yield f"the approval of {request} follows no request"
        elif message.get("role") == "user":
            self._approvals = dict.fromkeys(self._approvals, True)
        if self.request and message.get("id") and kind != "local_shell_call_output":
            if item_id in self._ids:
                yield f"the id {item_id} is used twice"
            self._ids.add(item_id)

    @functools.cached_property
    def _followers(self) -> dict[str, str]:
        """By the id of each reasoning item in the history, the id of the model's next item."""
        pairs = ((item, after) for item, after in pairwise(self.history) if _type(item) == "reasoning")
        return {str(item.get("id")): after["id"] for item, after in pairs if _is_the_models(after) and after.get("id")}

    @functools.cached_property
    def _reasoned(self) -> set[str]:
        return set(map(str, self._followers.values()))

    @functools.cached_property
    def _outputs(self) -> dict[str, Message]:
        return {_answered(item): item for item in self.history}


def _type(item: Message) -> str:
    """The type of an item that is no message."""
    return "" if item.get("role") else str(item.get("type") or "item_reference")


def _is_reference(item: Message) -> bool:
    return _type(item) == "item_reference"


def _is_the_models(item: Message) -> bool:
    if kind := _type(item):
        return not _answered(item) and kind not in _CLIENT_ITEMS
    return item.get("role") == "assistant"


def _has_own_parts(message: Message) -> bool:
    # Chat completions has `input_audio` too, with its data in a field of that name.
    return bool(blocks(message, *_OWN_PARTS)) or any(
        "input_audio" not in part for part in blocks(message, "input_audio")
    )


def _answered(item: Message) -> str:
    """The id of the call that this item answers, if any."""
    if not _type(item).endswith(("_call_output", "_search_output")):
        return ""
    return str(item.get("call_id") or (item.get("id") if _type(item) == "local_shell_call_output" else None) or "")


def _program_of(item: Message) -> str:
    return str(object_at(item, "caller").get("caller_id") or "")


def _tool_effects(tools: object, *, offered: bool) -> Iterator[Effect]:
    for tool in objects(tools):
        yield f"the tool {tool.get('name') or tool.get('server_label') or tool.get('type')}", offered
