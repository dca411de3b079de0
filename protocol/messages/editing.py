"""Making and amending messages in their own shape. Nothing here changes its argument."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from recentd.protocol.messages.reading import (
    RESPONSES_PARTS,
    SIGNED_PARTS,
    TEXT_PARTS,
    Call,
    Message,
    Reading,
    part_type,
    read,
)
from recentd.protocol.messages.unfolding import unfolded

INTERRUPTED = "[interrupted: this call got no result]"
ORPHAN_HEADING = "[Result of an earlier tool call]"
THINKING_OMITTED = "[thinking omitted]"
ACKNOWLEDGEMENT: Message = {"role": "assistant", "content": "Noted."}
NO_REASONING: Message = {"type": "message", "role": "assistant", "content": THINKING_OMITTED}

_VALID_WITHOUT_ID = frozenset({"", "message", "function_call", "custom_tool_call"})
# A 1x1 PNG: a computer call takes no other answer than a screenshot.
_BLANK_SCREEN = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def user_message(pieces: Sequence[str | dict[str, Any]]) -> Message:
    """Text alone makes a message that every provider takes; with parts, the text follows their shape."""
    texts = [piece for piece in pieces if isinstance(piece, str)]
    if len(texts) == len(pieces):
        return {"role": "user", "content": "".join(texts)}
    kind = "input_text" if any(part_type(piece) in RESPONSES_PARTS for piece in pieces) else "text"
    parts = [{"type": kind, "text": piece} if isinstance(piece, str) else piece for piece in pieces if piece]
    return {"role": "user", "content": [part | {"type": kind} if part_type(part) == "text" else part for part in parts]}


def with_context(message: Message, text: str) -> list[Message]:
    """`message`, with `text` from the user's side: after any results in it, and before the user's own words."""
    if message.get("role") != "user":
        return [message, user_message([text])]
    results, rest = _split_results(message)
    pieces = [*results, text + "\n\n" if rest else text, *rest]
    return [message | user_message(pieces)]


def without_thinking(message: Message) -> Message:
    kept = [part for part in message["content"] if part_type(part) not in SIGNED_PARTS]
    return message | {"content": kept or [{"type": "text", "text": THINKING_OMITTED}]}


def without_reasoning(turn: Sequence[Message]) -> list[Message] | None:
    """A Responses turn less its reasoning, and less the ids that tie items to it. None if it has none, or needs it."""
    if {part_type(item) for item in turn} - _VALID_WITHOUT_ID != {"reasoning"}:
        return None
    return [NO_REASONING if part_type(item) == "reasoning" else untied(item) for item in turn]


def untied(item: Message) -> Message:
    """An item without the id that ties it to the reasoning before it, if it is valid so."""
    return _without(item, "id") if part_type(item) in _VALID_WITHOUT_ID else item


def paired(calls: Sequence[Call], followers: Sequence[Message], *, closed: bool) -> list[Message]:
    """What must follow `calls`: their results, a mark for each missing one if `closed`, then all else as text."""
    unanswered = Counter((call.shape, call.id) for call in calls)
    answers: list[Message] = []
    blocks: list[Any] = []  # Anthropic's results, which share one user message
    words: list[Any] = []
    carrier: Message = {}
    for message in followers:
        reading = read(message)
        results = unfolded(reading).results
        parts: list[Any] = [message]
        rest: list[Any] = []
        if message.get("role") == "user":
            carrier = message
            parts, rest = _split_results(message)
        for part, result in zip(parts, results, strict=True):
            if unanswered[result.shape, result.call_id]:
                unanswered[result.shape, result.call_id] -= 1
                (blocks if result.shape == "anthropic" else answers).append(part)
            else:
                words += _as_words(part, result.text, reading)
        words += rest
    for call in calls if closed else ():
        if unanswered[call.shape, call.id]:
            unanswered[call.shape, call.id] -= 1
            (blocks if call.shape == "anthropic" else answers).append(_interrupted(call))
    return [*answers, carrier | user_message(blocks + words)] if blocks or words else answers


def comparable(message: Message) -> Message:
    """`message` without `cache_control`, and without the list of parts that text needs in order to carry one."""
    plain = _without(message, "cache_control")
    content = plain.get("content")
    if isinstance(content, list):
        parts = [comparable(part) if isinstance(part, dict) else part for part in content]
        lone_text = len(parts) == 1 and part_type(parts[0]) in TEXT_PARTS and parts[0].keys() == {"type", "text"}
        plain["content"] = parts[0]["text"] if lone_text else parts
    return plain


def _without(message: Message, unwanted: str) -> Message:
    return {field: value for field, value in message.items() if field != unwanted}


def _split_results(message: Message) -> tuple[list[Any], list[Any]]:
    content = message.get("content") or []
    parts = [content] if isinstance(content, str) else content
    return (
        [part for part in parts if part_type(part) == "tool_result"],
        [part for part in parts if part_type(part) != "tool_result"],
    )


def _as_words(result: dict[str, Any], text: str, reading: Reading) -> list[Any]:
    words = f"{ORPHAN_HEADING}\n{text}\n"
    if part_type(result) != "tool_result":
        return [words + "".join(f"[{media.kind}]\n" for media in reading.media)]
    own_media = read({"role": "user", "content": [result]}).media
    return [{"type": "text", "text": words}, *(media.part for media in own_media)]


def _interrupted(call: Call) -> dict[str, Any]:
    if call.shape == "chat":
        return {"role": "tool", "tool_call_id": call.id, "content": INTERRUPTED}
    if call.shape == "function":
        return {"role": "function", "name": call.name, "content": INTERRUPTED}
    if call.shape == "anthropic":
        return {"type": "tool_result", "tool_use_id": call.id, "content": INTERRUPTED, "is_error": True}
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
