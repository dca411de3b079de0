"""Making and repairing messages in their own shape. Nothing here changes its argument."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from recentd.protocol.messages.reader import read
from recentd.protocol.messages.reading import CACHE_MARKS, TEXT_PARTS, Message, Reading, Result, part_type
from recentd.protocol.messages.shape import ORPHAN_HEADING, PLAIN, THINKING_OMITTED, Part, Shape
from recentd.protocol.messages.shapes import PART_SHAPES, SHAPES, shape_of

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder().decode


ACKNOWLEDGEMENT: Message = {"role": "assistant", "content": "Noted."}
# The packed messages that stand for omitted reasoning. A tuple, since a set would hash each message that is looked up.
OMITTED_REASONING = tuple(_pack(shape.omitted_reasoning) for shape in SHAPES if shape.omitted_reasoning)

# The fields in which a cache mark may stand. The last ones are Vercel's options, and the providers within them.
_MARKED_FIELDS = frozenset({
    "content", "output", "source", "tool_calls", "providerOptions", "anthropic", "bedrock", "openrouter",
    "openaiCompatible",
})  # fmt: skip


def conversation_shape(messages: Iterable[bytes]) -> Shape:
    """The shape in which to write beside these packed messages: that of the first one which calls for any."""
    shapes = (writing_shape(_unpack(message)) for message in messages)
    return next((shape for shape in shapes if shape is not PLAIN), PLAIN)


def writing_shape(message: Message) -> Shape:
    """The shape in which to write beside `message`, or to write it again."""
    if (shape := shape_of(message)) is not PLAIN or not isinstance(content := message.get("content"), list):
        return shape
    return _required_shape(content, PLAIN)


def _required_shape(parts: Iterable[object], default: Shape) -> Shape:
    required = (shape for part in parts if isinstance(part, dict) for shape in SHAPES if shape.requires(part))
    return next(required, default)


def acknowledgement(shape: Shape) -> Message:
    """The model's turn between the opening and a user's message."""
    return shape.assistant_message(ACKNOWLEDGEMENT["content"])


def user_message(pieces: Sequence[str | Part], shape: Shape = PLAIN) -> Message:
    """A user message in `shape`, unless a part among `pieces` is valid only in another."""
    return _required_shape(pieces, shape).user_message(pieces)


def with_context(message: Message, text: str) -> list[Message]:
    """`message`, with `text` from the user's side: after any results in it, and before the user's own words."""
    if not is_from_user(message):
        return [message, user_message([text], shape_of(message))]
    results, rest = split_results(message)
    return [rewritten(message, [*results, text + "\n\n" if rest else text, *rest])]


def without_thinking(message: Message) -> Message:
    shape = shape_of(message)
    kept = [part for part in message["content"] if PART_SHAPES.get(part_type(part), shape).kind_of(part) != "thinking"]
    return message | {"content": kept or [shape.user_text(THINKING_OMITTED)]}


def without_reasoning(turn: Sequence[Message]) -> list[Message] | None:
    """A turn of the model without its reasoning messages. None if it has none, or is invalid without them."""
    return next(filter(None, (shape.without_reasoning(turn) for shape in SHAPES)), None)


def unlinked(turn: Sequence[Message], omitted: bool) -> dict[int, Message]:
    """Replacements, by index, for the messages of a turn that may still refer to omitted reasoning."""
    return {index: message for shape in SHAPES for index, message in shape.unlinked(turn, omitted).items()}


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


def is_from_user(message: Message) -> bool:
    """Whether `message` is where the user's words stand, and in some shapes the results."""
    shape = shape_of(message)
    return read(message).role in ("user", "tool") if shape.results_in_user_message else message.get("role") == "user"


def split_results(message: Message) -> tuple[list[Any], list[Any]]:
    """The parts of a user or tool message that are results, and the others."""
    shape, in_user_message = shape_of(message), is_from_user(message)
    content = message.get(shape.parts_field) or []
    results: list[Any] = []
    rest: list[Any] = []
    for part in content if isinstance(content, list) else [content]:
        owner = PART_SHAPES.get(part_type(part), shape)
        is_result = owner.kind_of(part) == "result" and owner.results_in_user_message == in_user_message
        (results if is_result else rest).append(part)
    return results, rest


def orphan_pieces(part: Part, result: Result, reading: Reading) -> list[str | Part]:
    """A result without a call, as pieces of a user message. `reading` is of the message that held it."""
    return result.shape.orphan_result(part, f"{ORPHAN_HEADING}\n{result.text}\n", reading)


def rewritten(message: Message, pieces: Sequence[str | Part]) -> Message:
    """A user's message with `pieces` as its parts."""
    parts_field = shape_of(message).parts_field
    new = user_message(pieces, writing_shape(message))
    return {field: value for field, value in message.items() if field != parts_field or field in new} | new
