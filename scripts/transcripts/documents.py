"""The JSON values in a file, be it one document or JSON Lines. Lines are read one at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from recentd.scripts.transcripts.transcript import Unreadable

_SPACE = re.compile(r"[ \t\r\n]*")
# Not msgspec: this one says which line is wrong, and takes the half emoji that JavaScript programs write.
_decode = json.JSONDecoder().raw_decode


def read_documents(lines: Iterable[bytes]) -> Iterator[tuple[int, Any]]:
    """Each top-level value, after the number of the line where it starts."""
    texts = _texts(lines)
    first = True
    for number, text in texts:
        try:
            documents = list(_parse(text, number))
        except Unreadable:
            if not first:
                raise
            yield from _parse(text + "".join(rest for _, rest in texts), number)
        else:
            first = first and not documents
            yield from documents


def _texts(lines: Iterable[bytes]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        try:
            yield number, line.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Unreadable(f"line {number}: not UTF-8 text; save the file as UTF-8") from None


def _parse(text: str, first_line: int) -> Iterator[tuple[int, Any]]:
    text = text.rstrip()
    line, counted, position = first_line, 0, 0
    while (space := _SPACE.match(text, position)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, position = _decode(text, start)
        except json.JSONDecodeError as error:
            found = text[error.pos : error.pos + 1]
            cause = f"{error.msg.removesuffix(' at')} at {found!r}" if found else "it ends too early"
            where = f"line {first_line + error.lineno - 1}, column {error.colno}"
            raise Unreadable(f"{where}: not valid JSON ({cause})") from None
        except RecursionError:
            raise Unreadable(f"line {line}: nested too deeply") from None
        except ValueError:
            raise Unreadable(f"line {line}: a number has too many digits") from None
        yield line, value
