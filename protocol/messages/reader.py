"""Reading a message of any shape."""

import msgspec

from recentd.protocol.errors import BadRequest
from recentd.protocol.messages.reading import (
    ROLES,
    STRUCTURE,
    Message,
    Reading,
    Result,
    as_text,
    read_content,
    read_unknown,
)
from recentd.protocol.messages.refusing import foreign_shape_note, missed_words
from recentd.protocol.messages.shape import PLAIN
from recentd.protocol.messages.shapes import FIELD_SHAPES, PART_SHAPES, RESULT_ROLES, shape_of

_unpack = msgspec.msgpack.Decoder().decode


def read_packed(packed: bytes) -> Reading:
    """Reads a stored message."""
    return read(_unpack(packed))


def read_new(message: Message) -> Reading:
    """Reads a message that is yet to be stored. Raises BadRequest also if its words cannot be found."""
    try:
        reading = read(message)
    except BadRequest as error:
        raise BadRequest(f"{error}{foreign_shape_note(message)}") from None
    if (reading.unread or reading.extras) and (fault := missed_words(message, reading)):
        raise BadRequest(f"{fault}{foreign_shape_note(message)}")
    return reading


def read(message: Message) -> Reading:
    """Raises BadRequest if `message` is not a message of a known shape."""
    role, content = message.get("role"), message.get("content")
    known_role = ROLES.get(role) if isinstance(role, str) else None
    if len(message) == 2 and isinstance(content, str) and known_role and known_role != "tool":
        return Reading(known_role, "", content)
    if (shape := shape_of(message)) is not PLAIN:
        return shape.read(message)
    if known_role is None:
        raise BadRequest(f"`role` must be one of {', '.join(ROLES)}")
    if content is not None and not isinstance(content, (str, list)):
        raise BadRequest("`content` must be text, a list of parts or null")

    reading = Reading(known_role, as_text(message.get("name")))
    text = read_content(content, reading, PART_SHAPES)
    done: tuple[str, ...] = ("role", "content", "name")
    if role in RESULT_ROLES and not reading.results:
        shape, id_field = RESULT_ROLES[role]
        id, error = as_text(message.get(id_field)), message.get("status") == "error" or message.get("is_error") is True
        reading.results.append(Result(id, text, shape, error, "" if id else as_text(message.get("tool_name"))))
        done += (id_field,)
    else:
        reading.text = text
        if reading.results and len(reading.results) == len(content or ()):
            reading.role = "tool"  # a user message that holds nothing but results

    for field, value in message.items():
        if field in done:
            continue
        if value and field in FIELD_SHAPES and FIELD_SHAPES[field].read_field(field, value, reading):
            continue
        if field in STRUCTURE or not value:
            reading.labels.append(as_text(value or field))
        else:
            read_unknown(field, value, reading)
    return reading
