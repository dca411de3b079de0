"""Checks contexts against the providers' rules and a token count. It shares no code with the window or the reader.

    validator = Validator(history)              # the messages as the application wrote them
    for fault in validator.faults(context.messages, context.budget): ...

It shares only the tokenizer's table with the daemon. A context that extends the previous one costs only what it adds.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import Any

from recentd.actors.compaction.tokens import encoding

Message = dict[str, Any]
_Call = tuple[str, Any]  # the shape, and the id

_ALLOWANCES = {
    "image": 1_600, "image_url": 1_600, "input_image": 1_600, "computer_screenshot": 1_600,
    "image_generation_call": 1_600, "input_audio": 1_000, "audio": 1_000, "audio_url": 1_000,
    "file": 2_500, "input_file": 2_500, "document": 2_500, "video_url": 2_500,
}  # fmt: skip
_LOW_DETAIL = 85
_LABELS = {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "status", "cache_control"}
_SEALED = {"signature", "thought_signature", "encrypted_content"}
_SLICE = 200_000  # characters: tiktoken panics on a million spaces


class Validator:
    """Checks the contexts of one conversation. A kind of fault that its own messages have is not reported."""

    def __init__(self, history: Sequence[Message] = ()) -> None:
        self._system = list(takewhile(_is_system, history))
        self._inherited = {fault for message in history for fault in _message_faults(message)}
        if history[len(self._system) :] and _side(history[len(self._system)]) != "user":
            self._inherited.add(_NO_USER_FIRST)
        pairs = [(item, after) for item, after in pairwise(history) if item.get("type") == "reasoning"]
        self._follower = {item.get("id"): after.get("id") for item, after in pairs if _side(after) == "assistant"}
        self._reasoned = {after for after in self._follower.values() if after}
        self._start_over()

    def faults(self, context: Sequence[Message], budget: int | None = None) -> list[str]:
        """Why a provider would refuse `context`; empty if none would. Its last round may be open."""
        if list(context[: len(self._seen)]) != self._seen:
            self._start_over()
        for message in context[len(self._seen) :]:
            found = [*_message_faults(message), *self._order_faults(message), *self._pairing_faults(message)]
            self._faults += [f"message {len(self._seen)}: {fault}" for fault in found if fault not in self._inherited]
            self.tokens += count_message(message) + (0 if self._seen else 3)
            self._seen.append(message)
        over = budget is not None and self.tokens > budget
        return self._faults + ([f"{self.tokens} tokens are over the budget of {budget}"] if over else [])

    def _start_over(self) -> None:
        self.tokens = 0  # of the last context
        self._seen: list[Message] = []
        self._faults: list[str] = []
        self._awaited: list[_Call] = []
        self._answering = False
        self._leading = True

    def _order_faults(self, message: Message) -> Iterator[str]:
        at = len(self._seen)
        if at < len(self._system) and message != self._system[at]:
            yield "the system prompt is not first and exact"
        if self._leading and not _is_system(message):
            self._leading = False
            if _side(message) != "user":
                yield _NO_USER_FIRST
        previous = self._seen[-1] if self._seen else {}
        if previous.get("type") == "reasoning":
            follower = self._follower.get(previous.get("id"))
            if follower and follower != message.get("id"):
                yield "a reasoning item lacks the item that followed it"
        elif isinstance(message.get("id"), str) and message["id"] in self._reasoned:
            yield "an item lacks the reasoning that preceded it"

    def _pairing_faults(self, message: Message) -> Iterator[str]:
        results, awaited = _results(message), self._awaited
        if awaited and self._answering and self._seen[-1].get("role") == "user":
            yield f"the call {awaited[0][1]} has no result in the message after it"
            awaited.clear()
        for result in results:
            if result in awaited:
                awaited.remove(result)
            else:
                yield f"the result for {result[1]} follows no call"
        shapes = {shape for shape, _ in awaited}
        same_turn = shapes == {"responses"} and _side(message) == "assistant" and not self._answering
        one_of_several = bool(results) and (message.get("role") != "user" or len(results) == len(_blocks(message)))
        if awaited and not same_turn and not one_of_several:
            yield f"the call {awaited[0][1]} has no result"
            awaited.clear()
        self._answering = bool(results)
        awaited += _calls(message)


_NO_USER_FIRST = "the first message after the system prompt is not a user's"


def _is_system(message: Message) -> bool:
    return message.get("role") in ("system", "developer")


def _side(message: Message) -> str:
    return str(message.get("role") or ("tool" if _results(message) else "assistant"))


def _blocks(holder: Message, kind: str | None = None) -> list[Message]:
    content = holder.get("content")
    parts = content if isinstance(content, list) else []
    return [part for part in parts if isinstance(part, dict) and kind in (None, part.get("type"))]


def _calls(message: Message) -> list[_Call]:
    if "role" not in message:
        is_call = str(message.get("type")).endswith("_call") and message.get("call_id")
        return [("responses", message["call_id"])] if is_call else []
    calls = [("chat", call.get("id")) for call in message.get("tool_calls") or ()]
    calls += [("function", message["function_call"].get("name"))] if message.get("function_call") else []
    return calls + [("anthropic", block.get("id")) for block in _blocks(message, "tool_use")]


def _results(message: Message) -> list[_Call]:
    match message.get("role"):
        case "tool":
            return [("chat", message.get("tool_call_id"))]
        case "function":
            return [("function", message.get("name"))]
        case None if str(message.get("type")).endswith(("_call_output", "_search_output")):
            call_id = message.get("call_id", message.get("id") if "output" in message else None)
            return [("responses", call_id)] if call_id else []
    return [("anthropic", block.get("tool_use_id")) for block in _blocks(message, "tool_result")]


def _message_faults(message: Message) -> Iterator[str]:
    content, blocks = message.get("content"), _blocks(message)
    blank = not (content.strip() if isinstance(content, str) else content)
    if message.get("role") in ("user", "assistant") and blank and not (_calls(message) or message.get("refusal")):
        yield "its content is empty"
    if message.get("tool_calls") == []:
        yield "`tool_calls` is empty"
    nested = [inner for block in _blocks(message, "tool_result") for inner in _blocks(block)]
    if any(block.get("type") == "text" and not block.get("text") for block in blocks + nested):
        yield "a text block is empty"
    kinds = [block.get("type") for block in blocks]
    if "tool_result" in kinds[len(list(takewhile(lambda kind: kind == "tool_result", kinds))) :]:
        yield "a result comes after other blocks"
    if "text" in kinds and any(kind in ("input_text", "input_image", "input_file", "output_text") for kind in kinds):
        yield "its parts are of two shapes"
    if any(not isinstance(block.get("input"), dict) for block in _blocks(message, "tool_use")):
        yield "a call's input is not an object"
    bodies = [message, *(call.get("function") or {} for call in message.get("tool_calls") or ())]
    if any(not _is_json(body["arguments"]) for body in bodies if isinstance(body.get("arguments"), str)):
        yield "a call's arguments are not JSON"


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def count_message(message: Message) -> int:
    """The least that a message costs: OpenAI's framing, each text in it, and an allowance for each medium."""
    return 4 + bool(message.get("role") and message.get("name")) + _count(message)


def _count(value: object) -> int:
    if isinstance(value, str):
        slices = (value[at : at + _SLICE] for at in range(0, len(value), _SLICE))
        return sum(len(encoding().encode_ordinary(text)) for text in slices)
    if isinstance(value, list):
        return sum(map(_count, value))
    if not isinstance(value, dict):
        return 0
    kind, source, image = str(value.get("type")), value.get("source"), value.get("image_url")
    if kind in _ALLOWANCES and not (isinstance(source, dict) and source.get("type") in ("text", "content")):
        return (
            _LOW_DETAIL if (image if isinstance(image, dict) else value).get("detail") == "low" else _ALLOWANCES[kind]
        )
    total = 0
    for field, inner in value.items():
        if field in _SEALED or (field, kind) == ("data", "redacted_thinking"):
            total += len(str(inner or "")) // 4
        elif (field, kind) == ("input", "tool_use"):
            total += _count(json.dumps(inner, ensure_ascii=False, separators=(",", ":")))
        elif field not in _LABELS:
            total += _count(inner)
    return total


def request_faults(api: str, body: Message) -> list[str]:
    """Why this API would refuse a whole request, whose last round may not be open."""
    messages: Any = body.get("messages", body.get("input", []))
    if isinstance(messages, str):
        return []
    found = Validator().faults([*messages, {"role": "user", "content": "."}])
    tolerated = () if api == "anthropic" else (_NO_USER_FIRST, "is empty", "not JSON")
    return [fault for fault in found if not fault.endswith(tolerated)]
