"""The known shapes, and the tables that are built from them."""

from recentd.protocol.messages.reading import Message, part_type
from recentd.protocol.messages.shape import PLAIN, PartKind, Shape
from recentd.protocol.messages.shapes import anthropic, bedrock, gemini, ollama, openai_chat, openai_responses, vercel

SHAPES: tuple[Shape, ...] = (
    openai_chat.Chat(),
    openai_chat.FunctionCalling(),
    anthropic.Anthropic(),
    gemini.Gemini(),
    bedrock.Bedrock(),
    openai_responses.Responses(),
    vercel.Vercel(),
    ollama.OLLAMA,
)

SHAPES_BY_NAME = {shape.name: shape for shape in (PLAIN, *SHAPES)}
RESULT_ROLES = {role: (shape, field) for shape in SHAPES for role, field in shape.result_roles.items()}
FIELD_SHAPES = {field: shape for shape in SHAPES for field in shape.fields}
PART_SHAPES = {name: shape for shape in SHAPES for name in shape.part_kinds}
FIELD_KINDS = {field: kind for shape in (PLAIN, *SHAPES) for field, kind in shape.field_kinds.items()}
UNCUT_TYPES = frozenset(name for shape in SHAPES for name in shape.uncut_types)

_RECOGNISING = [shape for shape in SHAPES if type(shape).recognises is not Shape.recognises]  # asked on the hot path


def shape_of(message: Message) -> Shape:
    """The first shape that recognises the whole message, or else PLAIN."""
    if message.get("role") and "parts" not in message and not isinstance(message.get("content"), list):
        return PLAIN  # most messages; no shape recognises these
    for shape in _RECOGNISING:
        if shape.recognises(message):
            return shape
    return PLAIN


def part_kind(part: object) -> PartKind | None:
    """Of a part that has a `type`."""
    shape = PART_SHAPES.get(part_type(part))
    return shape.kind_of(part) if shape else None
