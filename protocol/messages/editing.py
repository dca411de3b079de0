"""Making and repairing messages in their own shape. Nothing here changes its argument."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from recentd.protocol.messages.reader import read
from recentd.protocol.messages.reading import CACHE_MARKS, TEXT_PARTS, Call, Message, part_type
from recentd.protocol.messages.shape import PLAIN, THINKING_OMITTED, Part, Shape
from recentd.protocol.messages.shapes import PART_KINDS, SHAPES, shape_of
from recentd.protocol.messages.unfolding import unfolded

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder().decode
_unpack_fields = msgspec.msgpack.Decoder(dict[str, Raw]).decode
_unpack_parts = msgspec.msgpack.Decoder(list[Raw]).decode

ORPHAN_HEADING = "[Result of an earlier tool call]"
ACKNOWLEDGEMENT: Message = {"role": "assistant", "content": "Noted."}
# The packed messages that stand for omitted reasoning. A tuple, since a set would hash each message that is looked up.
OMITTED_REASONING = tuple(_pack(shape.omitted_reasoning) for shape in SHAPES if shape.omitted_reasoning)

# The fields in which a cache mark may stand. The last five are Vercel's options, and the providers within them.
_MARKED_FIELDS = frozenset({
    "content", "output", "source", "tool_calls", "providerOptions", "anthropic", "bedrock", "openrouter",
    "openaiCompatible",
})  # fmt: skip
_USER_PART_SHAPES = {name: shape for shape in SHAPES for name in shape.user_part_types}
_SHAPES_WITH_RESULT_PARTS = [shape for shape in SHAPES if shape.results_in_user_message]


def conversation_shape(messages: Iterable[bytes]) -> Shape:
    """The shape in which to write beside these packed messages: that of the first one which calls for any."""
    shapes = (writing_shape(_unpack(message)) for message in messages)
    return next((shape for shape in shapes if shape is not PLAIN), PLAIN)


def writing_shape(message: Message) -> Shape:
    """The shape in which to write beside `message`, or to write it again."""
    if (shape := shape_of(message)) is not PLAIN or not isinstance(content := message.get("content"), list):
        return shape
    return next((_USER_PART_SHAPES[kind] for kind in map(part_type, content) if kind in _USER_PART_SHAPES), PLAIN)


def acknowledgement(shape: Shape) -> Message:
    """The model's turn between the opening and a user's message."""
    return shape.assistant_message("Noted.")


def user_message(pieces: Sequence[str | Part], shape: Shape = PLAIN) -> Message:
    """A user message in `shape`, unless a part among `pieces` is valid only in another."""
    required = (_USER_PART_SHAPES[kind] for kind in map(part_type, pieces) if kind in _USER_PART_SHAPES)
    return next(required, shape).user_message(pieces)


def with_context(message: Message, text: str) -> list[Message]:
    """`message`, with `text` from the user's side: after any results in it, and before the user's own words."""
    shape = shape_of(message)
    if message.get("role") != "user":
        return [message, user_message([text], shape)]
    results, rest = _split_results(message)
    pieces = [*results, text + "\n\n" if rest else text, *rest]
    return [message | user_message(pieces, shape)]


def without_thinking(message: Message) -> Message:
    kept = [part for part in message["content"] if PART_KINDS.get(part_type(part)) != "thinking"]
    return message | {"content": kept or [{"type": "text", "text": THINKING_OMITTED}]}


def without_reasoning(turn: Sequence[Message]) -> list[Message] | None:
    """A turn of the model without its reasoning messages. None if it has none, or is invalid without them."""
    return next(filter(None, (shape.without_reasoning(turn) for shape in SHAPES)), None)


def unlinked(turn: Sequence[Message]) -> dict[int, Message]:
    """Replacements, by index, for the messages of a turn that may still refer to omitted reasoning."""
    return {index: message for shape in SHAPES for index, message in shape.unlinked(turn).items()}


def paired(calls: Sequence[Call], followers: Sequence[Message], *, closed: bool) -> list[Message]:
    """What must follow `calls`: their results, a stand-in for each missing one if `closed`, then the rest as text."""
    unanswered = Counter((call.shape, call.id) for call in calls)
    answers: list[Message] = []
    blocks: list[Any] = []  # the results that share one user message
    words: list[Any] = []
    last_user: Message = {}
    for message in followers:
        reading = read(message)
        results = unfolded(reading).results
        parts: list[Any] = [message]
        rest: list[Any] = []
        if message.get("role") == "user":
            last_user = message
            parts, rest = _split_results(message)
        for part, result in zip(parts, results, strict=True):
            if unanswered[result.shape, result.call_id]:
                unanswered[result.shape, result.call_id] -= 1
                (blocks if result.shape.results_in_user_message else answers).append(part)
            else:
                words += result.shape.orphan_result(part, f"{ORPHAN_HEADING}\n{result.text}\n", reading)
        words += rest
    for call in calls if closed else ():
        if unanswered[call.shape, call.id]:
            unanswered[call.shape, call.id] -= 1
            (blocks if call.shape.results_in_user_message else answers).append(call.shape.missing_result(call))
    if not blocks and not words:
        return answers
    return [*answers, last_user | user_message(blocks + words, shape_of(last_user) if last_user else PLAIN)]


def merged_results(shape: Shape, earlier: bytes, later: Sequence[bytes]) -> tuple[bytes, list[Message]]:
    """Packed messages of results as the one that `paired` would give, and the emptied messages that it replaces.

    The parts of `earlier` are not decoded, since it grows with every result of a round.
    """
    fields, parts_field = _unpack_fields(earlier), shape.parts_field
    parts: list[Any] = _unpack_parts(fields.pop(parts_field))
    messages = [{field: _unpack(value) for field, value in fields.items()}, *map(_unpack, later)]
    parts += [part for message in messages[1:] for part in message[parts_field]]
    return _pack(messages[-1] | {parts_field: parts}), [message | {parts_field: []} for message in messages[:-1]]


def without_cache_marks(message: Message) -> Message:
    """`message` without any provider's marks for its prompt cache."""
    return _unmarked(message, [])


def count_cache_marks(message: Message) -> int:
    marks: list[object] = []
    _unmarked(message, marks)
    return sum(map(bool, marks))


def comparable(message: Message) -> Message:
    """`message` without cache marks, and without the list of parts that text needs in order to carry one."""
    return _with_plain_text(without_cache_marks(message))


def _unmarked(holder: dict[str, Any], marks: list[object]) -> dict[str, Any]:
    """Adds the marks that it removes to `marks`. Arguments and JSON results are data, and are not searched."""
    plain = {}
    for field, value in holder.items():
        if field in CACHE_MARKS:
            marks.append(value)
            continue
        if field in _MARKED_FIELDS and isinstance(value, (dict, list)):
            elements = []
            for element in value if isinstance(value, list) else [value]:
                inner = _unmarked(element, marks) if isinstance(element, dict) else element
                if inner or inner == element:  # else it held nothing but a mark
                    elements.append(inner)
            if isinstance(value, dict) and not elements:
                continue
            value = elements if isinstance(value, list) else elements[0]
        plain[field] = value
    return plain


def _with_plain_text(holder: dict[str, Any]) -> dict[str, Any]:
    for field in ("content", "output"):
        if isinstance(value := holder.get(field), list):
            parts = [_with_plain_text(part) if isinstance(part, dict) else part for part in value]
            lone_text = len(parts) == 1 and part_type(parts[0]) in TEXT_PARTS and parts[0].keys() == {"type", "text"}
            holder = holder | {field: parts[0]["text"] if lone_text else parts}
    return holder


def _split_results(message: Message) -> tuple[list[Any], list[Any]]:
    """The parts of a user message that are results, and the others."""
    content = message.get(shape_of(message).parts_field) or []
    results: list[Any] = []
    rest: list[Any] = []
    for part in [content] if isinstance(content, str) else content:
        (results if any(shape.is_result(part) for shape in _SHAPES_WITH_RESULT_PARTS) else rest).append(part)
    return results, rest
