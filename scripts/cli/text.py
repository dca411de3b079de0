"""Values as text for people. Whatever came from a conversation passes through here on its way to a terminal."""

import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import IO

import click
import msgspec

# Control characters, the line and paragraph separators, direction overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """`text` with terminal control characters escaped. Line breaks and tabs stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return visible(" ".join(text.split()))


def label(name: str) -> str:
    """A name on one line, with none of its characters dropped."""
    return visible(name.replace("\n", r"\n").replace("\t", r"\t"))


def as_json(value: object, *, indent: int | None = None) -> bytes:
    """JSON that is safe to print: it also escapes the control characters that JSON allows."""
    text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False, indent=indent)
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text).encode()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_skipped(skipped: Mapping[str, int]) -> str:
    return "; ".join(f"{one_line(what)}: {count:,}" for what, count in skipped.items())


def span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} s"


def local_time(unix: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(unix).strftime(pattern)


def read_text(file: IO[bytes]) -> str:
    """A file's text, without the line break that ends it."""
    try:
        text = file.read().decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise click.ClickException("the text is not UTF-8") from None
    if not text.strip():
        raise click.ClickException("the text is empty")
    return text
