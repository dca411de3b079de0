"""The least that a message can cost, found by a walk over all of its values."""

import json
from collections.abc import Iterator

from recentd.actors.compaction.tokens import encoding
from recentd.protocol.messages.media import media_tokens
from recentd.protocol.messages.reading import Media, MediaKind
from recentd.scripts.testing.validator.rules import Message, object_at

_MEDIA_TYPES: dict[str, MediaKind] = {
    "image": "image", "image_url": "image", "input_image": "image", "computer_screenshot": "image",
    "image_generation_call": "image", "image-data": "image", "image-url": "image",
    "input_audio": "audio", "audio": "audio", "audio_url": "audio",
    "file": "file", "input_file": "file", "document": "file", "file-data": "file", "file-url": "file", "media": "file",
    "video": "video", "video_url": "video", "input_video": "video",
}  # fmt: skip
# Gemini's parts and Bedrock's blocks have no type.
_MEDIA_FIELDS: dict[str, MediaKind] = {
    "inlineData": "file", "inline_data": "file", "fileData": "file", "file_data": "file",
    "image": "image", "audio": "audio", "document": "file", "video": "video",
}  # fmt: skip
_LABELS = {
    "role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "status", "cache_control", "toolUseId",
    "toolCallId", "toolName", "tool_name", "cachePoint", "prompt_cache_breakpoint", "caller",
}  # fmt: skip
_SEALED = {"signature", "thought_signature", "thoughtSignature", "encrypted_content", "redactedContent"}
_SLICE = 200_000  # characters: tiktoken panics on a million spaces


def count_message(message: Message) -> int:
    """OpenAI's framing, each text in the message, and each medium."""
    return 4 + bool(message.get("role") and message.get("name")) + count_value(message)


def count_value(value: object) -> int:
    total = 0
    for piece in pieces(value):
        if isinstance(piece, str):
            slices = (piece[at : at + _SLICE] for at in range(0, len(piece), _SLICE))
            total += sum(len(encoding().encode_ordinary(text)) for text in slices)
        else:
            total += media_tokens(piece) if isinstance(piece, Media) else piece
    return total


def pieces(value: object) -> Iterator[str | Media | int]:
    """The texts and media in `value`, and the tokens of what is encrypted."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for inner in value:
            yield from pieces(inner)
    elif isinstance(value, dict):
        if value.get("type") == "video" and isinstance(value.get("video"), list):
            yield from (Media("image", {"data": frame}) for frame in value["video"])
            return
        if medium := _medium(value):
            yield medium
            return
        kind = value.get("type")
        for field, inner in value.items():
            if field in _SEALED or (field, kind) == ("data", "redacted_thinking"):
                yield len(str(inner or "")) // 4
            elif (field, kind) == ("input", "tool_use"):
                yield json.dumps(inner, ensure_ascii=False, separators=(",", ":"))
            elif field == "images" and "role" in value and isinstance(inner, list):
                yield from (Media("image", {"data": image}) for image in inner)
            elif field not in _LABELS:
                yield from pieces(inner)


def _medium(part: Message) -> Media | None:
    if kind := _MEDIA_TYPES.get(str(part.get("type"))):
        if object_at(part, "source").get("type") in ("text", "content"):
            return None
        return Media("thumbnail" if (object_at(part, "image_url") or part).get("detail") == "low" else kind, part)
    for field in _MEDIA_FIELDS.keys() & part.keys():
        body = object_at(part, field)
        if object_at(body, "source").keys() & {"bytes", "s3Location"} or body.keys() & {"mimeType", "mime_type"}:
            return Media(_MEDIA_FIELDS[field], part)
    return None
