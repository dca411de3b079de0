"""Anthropic messages: calls and results are blocks, and the provider runs some tools itself."""

import functools
import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from typing import Any

from recentd.scripts.testing.validator.rules import (
    COMPACTION,
    MAX_CACHE_MARKS,
    Effect,
    Message,
    Rules,
    blocks,
    is_blank,
    is_system,
    object_at,
    objects,
)

MAX_IMAGES = 100

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_FOREIGN_BLOCKS = ("image_url", "input_text", "input_image", "output_text", "tool-call", "tool-result")
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")


class Anthropic(Rules):
    results_in_one_message = True

    def __init__(self, history: Sequence[Message], *, request: bool = False) -> None:
        super().__init__(history, request=request)
        self.cache_marks = 0
        self._images = 0
        self._server_calls: list[Any] = []  # those without a result so far
        self._running: list[Any] = []  # calls whose last result said that more may come
        self._call_ids: set[str] = set()
        self._from_programs: set[str] = set()

    def recognises(self, message: Message) -> bool:
        return bool(blocks(message, "tool_use", "tool_result", *_SERVER_CALLS, *_TOOL_CHANGES))

    def message_faults(self, message: Message) -> Iterator[str]:
        if any(block.get("type") == "text" and not block.get("text") for block in _all_blocks(message)):
            yield "a text block is empty"
        if any(map(_is_result, dropwhile(_is_result, blocks(message)))):
            yield "a result comes after other blocks"
        if any(not isinstance(block.get("input"), dict) for block in blocks(message, "tool_use", *_SERVER_CALLS)):
            yield "a call's input is not an object"
        if any("status" in block and "is_error" in block for block in blocks(message, "tool_result")):
            yield "a result has both `status` and `is_error`"
        if self.request:
            yield from _request_faults(message)

    def native_faults(self, previous: Message, message: Message) -> Iterator[str]:
        if _is_instruction(message) and previous.get("role") not in ("user", "system", "developer"):
            yield "a system message does not follow a user's"
        if _is_instruction(previous) and message.get("role") == "user":
            yield "a user's message follows a system message"

    def calls(self, message: Message) -> list[Any]:
        return [block.get("id") for block in blocks(message, "tool_use")]

    def results(self, message: Message) -> list[Any]:
        return [block.get("tool_use_id") for block in blocks(message, "tool_result")]

    def takes_late_result(self, call_id: Any) -> bool:
        return call_id in self._running

    def next_faults(self, message: Message) -> Iterator[str]:
        yield from super().next_faults(message)
        results = blocks(message, "tool_result")
        if message.get("role") == "user" and not (results and len(results) == len(message["content"])):
            # The turn ends here, so nothing that is open can be answered any more.
            yield from (f"the call {call} has no result" for call in self.awaited[:1])
            yield from (f"the server call {call} has no result" for call in self._server_calls[:1])
            self.awaited, self._server_calls = [], []
        for block in blocks(message):
            yield from self._block_faults(block)
        inner = _all_blocks(message)
        self.cache_marks += sum(bool(block.get("cache_control")) for block in inner)
        self._images += sum(block.get("type") == "image" and "source" in block for block in inner)

    def _block_faults(self, block: Message) -> Iterator[str]:
        kind, answered = str(block.get("type")), block.get("tool_use_id")
        if kind in _SERVER_CALLS:
            self._server_calls.append(block.get("id"))
        elif kind == "tool_use":
            if self.request and str(block.get("id")) in self._call_ids:
                yield f"the id {block.get('id')} is used twice"
            self._call_ids.add(str(block.get("id")))
            if program := object_at(block, "caller").get("tool_id"):
                self._from_programs.add(str(block.get("id")))
                if program not in self._server_calls:
                    yield f"it names the program {program}, which is not running"
        elif kind == "tool_result":
            self._running = [call for call in self._running if call != answered]
            self._running += [answered] * (block.get("status") == "running")
            if str(answered) in self._from_programs:
                written = self._results.get(str(answered), block)
                if written.get("content") != block.get("content"):
                    yield f"the result for {answered}, which a program reads, was changed"
        elif kind.endswith("_tool_result"):
            if answered in self._server_calls:
                self._server_calls.remove(answered)
            else:
                yield f"the server result for {answered} follows no call"

    def final_faults(self) -> Iterator[str]:
        yield from super().final_faults()
        if self.cache_marks > MAX_CACHE_MARKS:
            yield f"{self.cache_marks} cache marks are over the limit of {MAX_CACHE_MARKS}"
        if self._images > MAX_IMAGES:
            yield f"{self._images} images are over the limit of {MAX_IMAGES}"

    def effects(self, message: Message) -> Iterator[Effect]:
        for block in _all_blocks(message):
            if block.get("type") == "compaction" and (block.get("content") or block.get("encrypted_content")):
                yield COMPACTION, (block.get("content"), block.get("encrypted_content"))
            for change in (block, *objects(block.get("tool_changes"))):
                if change.get("type") in _TOOL_CHANGES:
                    tool = object_at(change, "tool")
                    name = tool.get("name") or object_at(tool, "definition").get("name") or tool.get("server_name")
                    yield f"the tool {name}", change["type"] == "tool_addition"
            for found in (block, *objects(object_at(block, "content").get("tool_references"))):
                if found.get("type") == "tool_reference":
                    yield f"the tool {found.get('tool_name')}", True

    def unread(self, message: Message) -> list[object]:
        results = blocks(message, "tool_result")
        return [block.get("content") for block in results if str(block.get("tool_use_id")) in self._from_programs]

    @functools.cached_property
    def _results(self) -> dict[str, Message]:
        return {str(block.get("tool_use_id")): block for each in self.history for block in blocks(each, "tool_result")}


def _is_result(block: Message) -> bool:
    return block.get("type") == "tool_result"


def _is_instruction(message: Message) -> bool:
    return is_system(message) and bool(message.get("content"))


def _all_blocks(message: Message) -> list[Message]:
    """With those inside results."""
    return [each for block in blocks(message) for each in (block, *(blocks(block) if _is_result(block) else ()))]


def _request_faults(message: Message) -> Iterator[str]:
    if message.get("role") not in ("user", "assistant", "system"):
        yield "its role is unknown"
    for field in sorted(message.keys() - {"role", "content", "output_config", "clear_at"}):
        yield f"{field}: Extra inputs are not permitted"
    if is_blank(message.get("content")) and not message.get("output_config"):
        yield "its content is empty"
    if blocks(message, *_FOREIGN_BLOCKS):
        yield "a block's type is unknown"
    if not all(_CALL_ID.fullmatch(str(block.get("id"))) for block in blocks(message, "tool_use")):
        yield "a call's id has characters that are not allowed"
