"""The readable text of documents, hosted tools' records and unknown blocks, for all that quotes a message."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from recentd.protocol.messages.reading import (
    ARGUMENT_FIELDS,
    STRUCTURE,
    THINKING_FIELDS,
    Call,
    Reading,
    Result,
    as_text,
    is_media,
    part_type,
)
from recentd.protocol.messages.shape import HOSTED

_HOSTED_ARGUMENTS = (*ARGUMENT_FIELDS, "code", "queries", "revised_prompt")
_LINKS = frozenset({"tool_use_id", "container_id", "server_label", "caller"})
_NOT_CONVERSATION = re.compile(r"think|thought|reasoning|mcp_list_tools", re.IGNORECASE)
_UNREADABLE_FIELD = re.compile(r"^(?:type|media_type|cache_control|citations)$|^encrypted_|signature$")
_ENCODED = re.compile(r"(?:data:[^,]{0,100},)?[A-Za-z0-9+/=]{1000,}+")


def unfolded(reading: Reading) -> Reading:
    """`reading` with its extras among its text, calls and results. For quoting: never count or pair by it."""
    if not reading.extras:
        return reading
    words, calls, hosted = [reading.text], list(reading.calls), []  # the user's text is first, so a clip keeps it
    answers = [[result.text] for result in reading.results]
    for extra in reading.extras:
        block, kind = extra.block, part_type(extra.block)
        if any(map(_NOT_CONVERSATION.search, [kind] if kind else block)):
            continue
        if extra.result is not None:
            answers[extra.result] += _lines(block)
        elif reading.role != "assistant":
            words += _lines(block)
        else:
            id = as_text(block.get("tool_use_id") or block.get("id"))
            given = next((field for field in _HOSTED_ARGUMENTS if block.get(field)), None)
            if given or block.get("name"):
                calls.append(Call(id, as_text(block.get("name")) or kind, as_text(block.get(given or "")), HOSTED))
            rest = {field: block[field] for field in block if not (field == given or field in STRUCTURE | _LINKS)}
            if text := "\n".join(_lines(rest)):
                hosted.append(Result(id, text, HOSTED))
    results = [replace(result, text=_joined(lines)) for result, lines in zip(reading.results, answers, strict=True)]
    name = "" if reading.item else reading.name  # a hosted item's name is its tool's
    return replace(reading, name=name, text=_joined(words), calls=calls, results=results + hosted, extras=[])


def _joined(lines: list[str]) -> str:
    return "\n".join(filter(None, lines))


def _lines(value: Any, field: str = "") -> Iterator[str]:
    if isinstance(value, str):
        if value and not _ENCODED.fullmatch(value):
            yield value
    elif isinstance(value, list):
        for element in value:
            yield from _lines(element, field)
    elif isinstance(value, dict):
        if not is_media(value) and not _NOT_CONVERSATION.search(part_type(value)):
            for name, inner in value.items():
                if name not in THINKING_FIELDS and not _UNREADABLE_FIELD.search(name):
                    yield from _lines(inner, name)
    elif value is not None:
        yield f"{field}: {as_text(value)}"  # a number says nothing without its name
