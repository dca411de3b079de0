"""Ollama's own chat API: content is text, arguments are an object, and pictures stand beside the content."""

from collections.abc import Iterator

from recentd.scripts.testing.validator.rules import Message, Rules, object_at, objects


class Ollama(Rules):
    def recognises(self, message: Message) -> bool:
        return (
            "images" in message or "tool_name" in message or any(isinstance(each, dict) for each in _arguments(message))
        )

    def native_faults(self, previous: Message, message: Message) -> Iterator[str]:
        if not isinstance(message.get("content") or "", str):
            yield "its content is not text, which Ollama needs"
        if not all(isinstance(each, dict) for each in _arguments(message)):
            yield "a call's arguments are not an object"


def _arguments(message: Message) -> list[object]:
    return [object_at(call, "function").get("arguments") for call in objects(message.get("tool_calls"))]
