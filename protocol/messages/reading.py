"""What a message holds, whatever its shape, and the reading of text, media and fields that all shapes share."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

if TYPE_CHECKING:
    from recentd.protocol.messages.shape import Shape

Message = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]
MediaKind = Literal["image", "thumbnail", "audio", "file", "video"]
Pairing = tuple["Shape", str, str]  # what ties a result to its call: a shape, an id and, where ids are optional, a name
LinkKind = Literal[
    "starts",  # a call that the provider runs, whose result comes in a message of the model
    "ends",  # that result
    "names",  # something that is valid only while that call, or a pending one, is in the context
    "pending",  # a call whose result may come at any later time
    "programmatic",  # a call made by a program, which alone reads the result
    "approval",  # a call whose answer may come after a user's message
]

ROLES: dict[str, Role] = {
    "system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool",
    "function": "tool",
}  # fmt: skip
# Clients mix the providers' types of text and media, so these are read in a message of any shape.
MEDIA_KINDS: dict[str, MediaKind] = {
    "image": "image", "image_url": "image", "input_image": "image", "computer_screenshot": "image",
    "input_audio": "audio", "audio": "audio", "audio_url": "audio",
    "file": "file", "input_file": "file", "document": "file", "video_url": "video", "video": "video",
    "media": "file", "image-data": "image", "image-url": "image", "image-file-id": "image", "file-data": "file",
    "file-url": "file", "file-id": "file",
}  # fmt: skip
TEXT_PARTS = frozenset({"text", "input_text", "output_text"})
THINKING_FIELDS = frozenset({"reasoning", "reasoning_content", "thinking"})
ARGUMENT_FIELDS = ("arguments", "input", "action", "operation")
CACHE_MARKS = frozenset({"cache_control", "prompt_cache_breakpoint", "cachePoint", "cacheControl"})
# Fields that say what a thing is, and that no model reads as text.
STRUCTURE = frozenset({"role", "type", "id", "status", "name", "call_id", "tool_call_id", *CACHE_MARKS})
# The fields of a media part that hold its bytes or its URL.
PAYLOAD_FIELDS = frozenset({
    *MEDIA_KINDS, "source", "data", "url", "file_data", "file_url", "base64", "result", "video", "images", "bytes",
    "inlineData", "inline_data", "fileData", "fileUri", "file_uri", "s3Location", "uri",
})  # fmt: skip
OPAQUE_FIELDS = frozenset(
    {"signature", "encrypted_content", "thought_signature", "thoughtSignature", "redactedContent"}
)

_URL = re.compile(r"[a-z][a-z0-9]{1,9}://\S{1,2000}")

_to_json = msgspec.json.Encoder().encode


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # JSON text, as a rule; a model may have written anything
    shape: "Shape"
    kind: str = ""  # its type, in a shape that has several types of call

    @property
    def pairing(self) -> Pairing:
        return self.shape, self.id, self.name if self.shape.ids_optional else ""


class Result(Struct, frozen=True):
    call_id: str
    text: str
    shape: "Shape"
    error: bool = False
    name: str = ""  # its tool's, if it has no `call_id`

    @property
    def pairing(self) -> Pairing:
        return self.shape, self.call_id, self.name


class Link(NamedTuple):
    """A tie between messages, other than that of a call to the result which follows it."""

    kind: LinkKind
    pairing: Pairing


class Media(Struct, frozen=True):
    kind: MediaKind
    part: dict[str, Any]

    @property
    def labels(self) -> str:
        """All of the part but its bytes or URL, such as its title."""
        return as_text(_without_payload(self.part))

    @property
    def source(self) -> str:
        """Its bytes in base64, a `data:` URL or another URL. Empty if it names a file that the provider holds."""
        return _payload(self.part)

    @property
    def placeholder(self) -> str:
        """What stands for it in plain text."""
        source = self.source
        return f"[{self.kind}: {source}]" if _URL.fullmatch(source) else f"[{self.kind}]"


class Extra(Struct, frozen=True):
    """A block that may hold readable text, such as a document or a hosted tool's record. It is counted as unread."""

    block: dict[str, Any]
    result: int | None = None  # the index of the result that holds it


class Reading(Struct, gc=False):
    """What a message holds, whatever its shape. A user message that holds only results has the role `tool`."""

    role: Role
    name: str = ""
    text: str = ""
    calls: list[Call] = []
    results: list[Result] = []
    media: list[Media] = []
    unread: list[str] = []  # counted, but not quoted: thinking, other blocks and unknown fields
    labels: list[str] = []  # ids, statuses, cache marks and empty fields, which cost nothing while they are few
    extras: list[Extra] = []
    opaque: int = 0  # characters of signatures and encrypted reasoning
    signed: bool = False  # holds thinking whose signature is valid only while all before it is unchanged
    item: bool = False  # one of several messages that together make one turn of the model
    reasoning: bool = False  # an item that is valid only before another of its turn
    links: list[Link] = []
    lasts: bool = False  # changes the tools or settings from here on; see `lasting.py`
    transient: bool = False  # a system message that holds only until the next user message

    def link(self, kind: LinkKind, shape: "Shape", id: object) -> None:
        self.links.append(Link(kind, (shape, as_text(id), "")))


def part_type(part: object) -> str:
    kind = part.get("type") if isinstance(part, dict) else None
    return kind if isinstance(kind, str) else ""


def listed(value: object) -> list[dict[str, Any]]:
    """The maps in what should be a list of them."""
    return [element for element in value if isinstance(element, dict)] if isinstance(value, list) else []


def mapped(value: object) -> dict[str, Any]:
    """What should be a map; an empty one if it is not."""
    return value if isinstance(value, dict) else {}


def without(holder: dict[str, Any], *fields: str) -> dict[str, Any]:
    return {field: value for field, value in holder.items() if field not in fields}


def is_media(part: dict[str, Any]) -> bool:
    if part_type(part) not in MEDIA_KINDS:
        return False
    # A document given as plain text costs what its text costs.
    return part_type(part.get("source")) not in ("text", "content") and part.get("source_type") != "text"


def media_kind(described: dict[str, Any], default: MediaKind = "file") -> MediaKind:
    """By the media type that `described` gives, if any."""
    given = next(filter(None, map(described.get, ("mediaType", "mimeType", "mime_type"))), "")
    return MEDIA_KINDS.get(as_text(given).partition("/")[0], default)


def _media(part: dict[str, Any]) -> list[Media]:
    if isinstance(frames := part.get("video"), list) and all(isinstance(frame, str) for frame in frames):
        return [Media("image", {"type": "image_url", "image_url": {"url": frame}}) for frame in frames]
    source = part.get("image_url")
    detail = (source if isinstance(source, dict) else part).get("detail")
    return [Media("thumbnail" if detail == "low" else media_kind(part, MEDIA_KINDS[part["type"]]), part)]


def read_content(content: object, reading: Reading, part_shapes: "Mapping[str, Shape] | None" = None) -> str:
    """Returns the text of `content`, and adds all else in it to `reading`.

    `part_shapes` says which shape reads which type of part. Leave it out for the content of a result.
    """
    if isinstance(content, dict) and is_media(content):
        content = [content]
    if not isinstance(content, list):
        return as_text(content)
    texts = []
    for part in content:
        kind = part_type(part)
        if isinstance(part, str):
            texts.append(part)
        elif kind in TEXT_PARTS:
            texts.append(as_text(part.get("text")))
            if len(part) > 2 or "text" not in part:
                read_other_fields(part, ("type", "text"), reading)
        elif kind == "refusal":
            texts.append(as_text(part.get("refusal")))
            read_other_fields(part, ("type", "refusal"), reading)
        elif part_shapes and kind in part_shapes and part_shapes[kind].read_part(part, reading):
            continue
        elif kind and is_media(part):
            reading.media += _media(part)
        else:
            read_block(part, reading, in_result=part_shapes is None or reading.role == "tool")
    return "\n".join(texts)


def read_block(block: object, reading: Reading, *, in_result: bool = False) -> None:
    """Any other block: it is counted whole, and its text is quoted."""
    reading.unread.append(as_text(_without_opaque(block, reading)))
    if isinstance(block, dict):
        reading.extras.append(Extra(block, len(reading.results) if in_result else None))


def read_other_fields(source: dict[str, Any], known: tuple[str, ...], reading: Reading) -> None:
    for field, value in source.items():
        if field in known:
            continue
        if field in STRUCTURE or not value:
            reading.labels.append(as_text(value or field))
        else:
            read_unknown(field, value, reading)


def read_unknown(field: str, value: object, reading: Reading) -> None:
    if field in THINKING_FIELDS and isinstance(value, str):
        reading.unread.append(value)
    elif field == "audio" and isinstance(value, dict):
        reading.media.append(Media("audio", value))
    elif rest := _without_opaque({field: value}, reading):
        reading.unread.append(as_text(rest))


def _without_opaque(value: Any, reading: Reading) -> Any:
    if isinstance(value, list):
        return [_without_opaque(element, reading) for element in value]
    if not isinstance(value, dict):
        return value
    if is_media(value):
        reading.media += _media(value)
        return None
    reading.opaque += sum(len(as_text(value[field])) for field in OPAQUE_FIELDS & value.keys())
    return {field: _without_opaque(inner, reading) for field, inner in value.items() if field not in OPAQUE_FIELDS}


def _payload(holder: dict[str, Any]) -> str:
    for field, value in holder.items():
        if field in PAYLOAD_FIELDS and isinstance(value, dict):
            value = _payload(value)
        if field in PAYLOAD_FIELDS and value and isinstance(value, str):
            return value
    return ""


def _without_payload(holder: dict[str, Any]) -> dict[str, Any]:
    return {
        field: _without_payload(value) if field in PAYLOAD_FIELDS and isinstance(value, dict) else value
        for field, value in holder.items()
        if not (field in PAYLOAD_FIELDS and isinstance(value, str))
    }


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else _to_json(value).decode()
