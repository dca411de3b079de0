"""OpenAI chat completions. Ollama's calls and results are paired here too."""

from collections.abc import Iterator, Sequence
from typing import Any

from recentd.scripts.testing.validator.rules import Message, Rules, blocks, is_broken_json, object_at, objects

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_PARTS = ("text", "refusal", "image_url", "input_audio", "file")


class Chat(Rules):
    def __init__(self, history: Sequence[Message], *, request: bool = False) -> None:
        super().__init__(history, request=request)
        self._names: list[tuple[Any, Any]] = []  # the id and name of each of the newest calls

    def recognises(self, message: Message) -> bool:
        return any(isinstance(object_at(call, "function").get("arguments"), str) for call in _calls(message))

    def message_faults(self, message: Message) -> Iterator[str]:
        if message.get("tool_calls") == []:
            yield "`tool_calls` is empty"
        if self.request:
            yield from _request_faults(message)
        elif any(is_broken_json(object_at(call, "function").get("arguments")) for call in _calls(message)):
            yield "a call's arguments are not JSON"  # OpenAI takes them, but servers that parse them do not

    def calls(self, message: Message) -> list[Any]:
        names = [(call.get("id"), object_at(call, "function").get("name")) for call in _calls(message)]
        self._names = [(call_id or name, name) for call_id, name in names] or self._names
        return [call_id or name for call_id, name in names]

    def results(self, message: Message) -> list[Any]:
        if message.get("role") != "tool" or blocks(message, "tool-result", "tool-approval-response"):
            return []
        if message.get("tool_call_id") or self.request:
            return [message.get("tool_call_id")]
        # Without an id, it answers the first open call of its tool, or of any tool if it names none.
        tool = message.get("tool_name")
        return [next((call for call, name in self._names if call in self.awaited and tool in (None, name)), tool)]


class FunctionCalling(Rules):
    """The older form, paired by the function's name."""

    def calls(self, message: Message) -> list[Any]:
        return [call.get("name")] if (call := object_at(message, "function_call")) else []

    def results(self, message: Message) -> list[Any]:
        return [message.get("name")] if message.get("role") == "function" else []


def _calls(message: Message) -> list[Message]:
    return objects(message.get("tool_calls"))


def _request_faults(message: Message) -> Iterator[str]:
    if message.get("role") not in _ROLES:
        yield "its role is unknown"
    if len(blocks(message, *_PARTS)) < len(blocks(message)):
        yield "a part's type is unknown"
    if message.get("content") is None and not any(
        map(message.get, ("tool_calls", "function_call", "refusal", "audio"))
    ):
        yield "its content is missing"
