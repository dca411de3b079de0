"""What an image, a PDF, a sound or a video costs: the most that a provider of its shape is known to charge."""

import math
import re

from recentd.protocol.messages import media_headers
from recentd.protocol.messages.media_headers import Base64File
from recentd.protocol.messages.reading import Media

PAGE_TOKENS = 3_000  # Claude's, for the text and a picture of the page
TOKENS_PER_SECOND = {"audio": 32, "video": 295}  # Gemini's
# What cannot be measured: Claude's largest image, five pages, two minutes of sound, and nearly one of video.
ALLOWANCES = {"image": 4_864, "file": 15_000, "audio": 3_840, "video": 15_000}
# If its bytes are there, no less than this: dense text, sound at 16 kbit/s, and video at 100 kbit/s.
_BYTES_PER_TOKEN = {"file": 2, "audio": 62, "video": 42}
_MAX_TOKENS = 10**9  # a header may claim anything

_GEMINI_IMAGE = 1_120  # also for a page, which is twice its default
_GEMINI_TILE = 258
_GEMINI_FIELDS = frozenset({"inlineData", "inline_data"})
_CLAUDE_MAX_PATCHES = 4_784
_CLAUDE_FRAMING = 80
_OPENAI_MAX_PATCHES = {"low": 1_536, "high": 2_500}  # by `detail`; small models ignore "low", and have this cap

_DATA_URL = re.compile(r"data:([^,]{0,200}),")
_BASE64 = re.compile(r"[A-Za-z0-9+/_=\r\n-]+")
_MIME_FIELDS = ("media_type", "mediaType", "mime_type", "mimeType")


def media_tokens(media: Media) -> int:
    source, fields = media.source, _fields(media)
    header = _DATA_URL.match(source)
    data = source[header.end() :] if header else source
    mime = header[1] if header else next((str(fields[name]) for name in _MIME_FIELDS if name in fields), "")
    kind: str = "image" if media.kind == "thumbnail" else media.kind
    if kind == "file" and mime.partition("/")[0] in ALLOWANCES:
        kind = mime.partition("/")[0]
    if kind == "image":
        size = media_headers.pixels(Base64File(data)) if _BASE64.fullmatch(data[:100]) else None
        return min(_MAX_TOKENS, _image_tokens(size, fields))
    if not (header or _BASE64.fullmatch(data[:100])):
        return ALLOWANCES[kind]
    return min(_MAX_TOKENS, _file_tokens(Base64File(data), kind, mime, fields))


def _fields(media: Media) -> dict[str, object]:
    """The fields of the part and of the objects in it, as shapes differ in where they put each."""
    inner = {name: value for held in media.part.values() if isinstance(held, dict) for name, value in held.items()}
    return inner | media.part


def _file_tokens(file: Base64File, kind: str, mime: str, fields: dict[str, object]) -> int:
    by_size = math.ceil(file.size / _BYTES_PER_TOKEN[kind])
    if mime.startswith("text/"):
        return by_size
    if kind != "file":
        if seconds := media_headers.seconds(file):
            return math.ceil(min(seconds, _MAX_TOKENS) * TOKENS_PER_SECOND[kind])
    elif pages := media_headers.pages(file):
        return pages * (PAGE_TOKENS if _GEMINI_FIELDS.isdisjoint(fields) else _GEMINI_IMAGE)
    elif size := media_headers.pixels(file):
        return _image_tokens(size, fields)
    return max(by_size, ALLOWANCES[kind])


def _image_tokens(size: tuple[int, int] | None, fields: dict[str, object]) -> int:
    detail = str(fields.get("detail"))
    if size is None:
        cap = _OPENAI_MAX_PATCHES.get(detail)
        return _openai_patch_tokens(cap) if cap else ALLOWANCES["image"]
    if not _GEMINI_FIELDS.isdisjoint(fields):
        finest = bool(fields.get("mediaResolution") or fields.get("media_resolution"))
        return max(_GEMINI_IMAGE * (2 if finest else 1), _GEMINI_TILE * _squares(size, 768))
    claude = min(_squares(size, 28), _CLAUDE_MAX_PATCHES) + _CLAUDE_FRAMING
    if "source" in fields:  # Anthropic's shape, or Bedrock's
        return claude
    patches = _openai_patch_tokens(min(_squares(size, 32), _OPENAI_MAX_PATCHES.get(detail, _MAX_TOKENS)))
    if detail in _OPENAI_MAX_PATCHES:  # only OpenAI reads it
        return max(patches, 85 if detail == "low" else _openai_tile_tokens(size))
    return max(claude, patches, _openai_tile_tokens(size), _GEMINI_IMAGE)


def _openai_patch_tokens(patches: int) -> int:
    return math.ceil(patches * 6 / 5)


def _openai_tile_tokens(size: tuple[int, int]) -> int:
    scale = min(1, 2_048 / max(size), 768 / min(size))
    return 85 + 170 * _squares((round(size[0] * scale), round(size[1] * scale)), 512)


def _squares(size: tuple[int, int], side: int) -> int:
    return math.ceil(size[0] / side) * math.ceil(size[1] / side)
