"""Other programs' files. To add a format, write its module and name it in `FORMATS`."""

from typing import Any, Protocol

from recentd.scripts.transcripts.draft import Draft
from recentd.scripts.transcripts.formats import (
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    cursor,
    open_webui,
    pi,
    pydantic_ai,
    sharegpt,
    sillytavern,
)


class Format(Protocol):
    """`value` is one conversation: an object, or the rows of an array or of a JSON Lines file."""

    NAME: str

    def matches(self, value: Any) -> bool: ...

    def read(self, value: Any, draft: Draft) -> None:
        """Raises BadRequest or msgspec.ValidationError."""


FORMATS: tuple[Format, ...] = (
    claude_code,
    codex,
    pi,
    chatgpt,
    claude_ai,
    open_webui,
    sharegpt,
    sillytavern,
    pydantic_ai,
    cursor,
)


def format_of(value: Any) -> Format | None:
    return next((format_ for format_ in FORMATS if format_.matches(value)), None)
