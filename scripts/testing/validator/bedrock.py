"""Bedrock Converse: content is always a list, and each block is an object with one field."""

from collections.abc import Iterator, Sequence
from typing import Any

from recentd.scripts.testing.validator.rules import MAX_CACHE_MARKS, Message, Rules, blocks, is_blank, object_at


class Bedrock(Rules):
    results_in_one_message = True

    def __init__(self, history: Sequence[Message], *, request: bool = False) -> None:
        super().__init__(history, request=request)
        self._cache_marks = 0

    def recognises(self, message: Message) -> bool:
        return bool(blocks(message)) and all(map(_is_block, blocks(message)))

    def message_faults(self, message: Message) -> Iterator[str]:
        if any(_is_block(block) and "text" in block and is_blank(block["text"]) for block in blocks(message)):
            yield "a text block is empty"
        if any(not isinstance(call.get("input"), dict) for call in _inside(message, "toolUse")):
            yield "a call's input is not an object"
        for result in _inside(message, "toolResult"):
            if not isinstance(result.get("content"), list) or not all(map(_is_block, result["content"])):
                yield "a result's content is not a list of Bedrock's blocks"

    def native_faults(self, previous: Message, message: Message) -> Iterator[str]:
        if not self.recognises(message) or message.keys() != {"role", "content"}:
            yield "it is not in Bedrock's shape"
        if previous.get("role") == message.get("role") and message.get("role") in ("user", "assistant"):
            yield "the roles do not alternate"
        if _inside(message, "document") and not any("text" in block for block in blocks(message)):
            yield "a document has no text beside it"

    def calls(self, message: Message) -> list[Any]:
        return [call.get("toolUseId") for call in _inside(message, "toolUse") if call.get("type") != "server_tool_use"]

    def results(self, message: Message) -> list[Any]:
        results = _inside(message, "toolResult") if message.get("role") == "user" else []
        return [result.get("toolUseId") for result in results]

    def next_faults(self, message: Message) -> Iterator[str]:
        yield from super().next_faults(message)
        self._cache_marks += len(_inside(message, "cachePoint"))

    def final_faults(self) -> Iterator[str]:
        if self._cache_marks > MAX_CACHE_MARKS:
            yield f"{self._cache_marks} cache points are over the limit of {MAX_CACHE_MARKS}"


def _is_block(block: object) -> bool:
    return isinstance(block, dict) and len(block) == 1 and "type" not in block


def _inside(message: Message, name: str) -> list[Message]:
    return [found for block in blocks(message) if "type" not in block and (found := object_at(block, name))]
