"""Gemini `contents`: parts have no type, and every field has two spellings."""

from collections.abc import Iterator
from typing import Any

from recentd.scripts.testing.validator.rules import Message, Rules, object_at, objects

_CALL = ("functionCall", "function_call")
_RESPONSE = ("functionResponse", "function_response")


class Gemini(Rules):
    results_in_one_message = True

    def recognises(self, message: Message) -> bool:
        return "parts" in message

    def message_faults(self, message: Message) -> Iterator[str]:
        if "parts" in message and not message["parts"]:
            yield "it has no parts"
        if any(not isinstance(call.get("args") or {}, dict) for call in _inside(message, _CALL)):
            yield "a call's arguments are not an object"
        if any(not isinstance(result.get("response"), dict) for result in _inside(message, _RESPONSE)):
            yield "a response is not an object"

    def native_faults(self, previous: Message, message: Message) -> Iterator[str]:
        if "parts" not in message or "content" in message or any("type" in part for part in _parts(message)):
            yield "it is not in Gemini's shape"
        if message.get("role") not in ("user", "model", None):
            yield "its role is not Gemini's"
        if any(part.get("text") == "" and len(part) == 1 for part in _parts(message)):
            yield "a text part is empty"
        if first_call := next((part for part in _parts(message) if object_at(part, *_CALL)), None):
            if previous.get("role") == "model":
                yield "a call follows neither the user nor a response"
            if not (first_call.get("thoughtSignature") or first_call.get("thought_signature")):
                yield "a call lacks its thought signature"

    def calls(self, message: Message) -> list[Any]:
        return [call.get("name") for call in _inside(message, _CALL)]

    def may_come_before_results(self, message: Message) -> bool:
        return message.get("role") == "model"  # the chunks of a streamed turn

    def results(self, message: Message) -> list[Any]:
        return [result.get("name") for result in _inside(message, _RESPONSE)]


def _parts(message: Message) -> list[Message]:
    return objects(message.get("parts"))


def _inside(message: Message, names: tuple[str, ...]) -> list[Message]:
    return [found for part in _parts(message) if (found := object_at(part, *names))]
