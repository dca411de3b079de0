"""The known shapes, and the tables that are built from them."""

from recentd.protocol.messages.reading import Message
from recentd.protocol.messages.shape import PLAIN, Shape
from recentd.protocol.messages.shapes import anthropic, openai_chat, openai_responses

SHAPES: tuple[Shape, ...] = (
    openai_chat.Chat(),
    openai_chat.FunctionCalling(),
    anthropic.Anthropic(),
    openai_responses.Responses(),
)

SHAPES_BY_NAME = {shape.name: shape for shape in (PLAIN, *SHAPES)}
RESULT_ROLES = {role: (shape, field) for shape in SHAPES for role, field in shape.result_roles.items()}
FIELD_SHAPES = {field: shape for shape in SHAPES for field in shape.fields}
PART_SHAPES = {name: shape for shape in SHAPES for name in shape.part_kinds}
PART_KINDS = {name: kind for shape in SHAPES for name, kind in shape.part_kinds.items()}
FIELD_KINDS = {field: kind for shape in (PLAIN, *SHAPES) for field, kind in shape.field_kinds.items()}
UNCUT_TYPES = frozenset(name for shape in SHAPES for name in shape.uncut_types)

_RECOGNISING = [shape for shape in SHAPES if type(shape).recognises is not Shape.recognises]  # asked on the hot path


def shape_of(message: Message) -> Shape:
    """The first shape that recognises the whole message, or else PLAIN."""
    for shape in _RECOGNISING:
        if shape.recognises(message):
            return shape
    return PLAIN
