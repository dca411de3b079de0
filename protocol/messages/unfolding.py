"""The readable text of documents, hosted tools' records and unknown blocks, for all that quotes a message."""

import json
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

ERROR_LABEL = "[error] "

_JSON_START = re.compile(r'\s*[\[{"]')
_ESCAPES = re.compile(r"\\\\|(?:\\u(?!00[0-7])[0-9a-fA-F]{4})+")  # an escaped backslash starts none
_HOSTED_ARGUMENTS = (*ARGUMENT_FIELDS, "code", "queries", "revised_prompt")
_LINKS = frozenset({"tool_use_id", "container_id", "server_label", "caller", "fingerprint", "toolCallId", "is_error"})
_NOT_CONVERSATION = re.compile(r"think|thought|reasoning|mcp_list_tools|mcp_tool_listing", re.IGNORECASE)
_UNREADABLE_FIELD = re.compile(
    r"^(?:type|media_type|cache_control|citations)$|^encrypted_|[sS]ignature$|^providerOptions$"
)
_ENCODED = re.compile(r"(?:data:[^,]{0,100},)?[A-Za-z0-9+/=]{1000,}+")


def unfolded(reading: Reading) -> Reading:
    """`reading` as a person would want to read it. For quoting: never count or pair by it."""
    if reading.extras:
        reading = _with_extras(reading)
    if reading.calls and any("\\u" in call.arguments for call in reading.calls):
        reading = replace(
            reading, calls=[replace(call, arguments=_unescaped(call.arguments)) for call in reading.calls]
        )
    if reading.results and any(result.error or "\\u" in result.text for result in reading.results):
        reading = replace(reading, results=[_shown(result) for result in reading.results])
    return reading


def _shown(result: Result) -> Result:
    return replace(result, text=ERROR_LABEL * result.error + _unescaped(result.text), error=False)


def _unescaped(text: str) -> str:
    """JSON with its letters in place of their escapes. Other text, such as source code, means what it says."""
    return _ESCAPES.sub(_letters, text) if _JSON_START.match(text) else text


def _letters(escapes: re.Match[str]) -> str:
    letters: str = json.loads(f'"{escapes[0]}"')
    return letters if letters != "\\" and letters.isprintable() else escapes[0]


def _with_extras(reading: Reading) -> Reading:
    """`reading` with its extras among its text, calls and results."""
    words, calls, hosted = [reading.text], list(reading.calls), []  # the user's text is first, so a clip keeps it
    answers = [[result.text] for result in reading.results]
    for extra in reading.extras:
        block, kind = extra.block, part_type(extra.block)
        if any(map(_NOT_CONVERSATION.search, [kind] if kind else block)):
            continue
        if extra.result is not None:
            answers[min(extra.result, len(answers) - 1)] += _lines(block)
        elif reading.role != "assistant":
            words += _lines(block)
        else:
            id = as_text(block.get("tool_use_id") or block.get("id"))
            given = next((field for field in _HOSTED_ARGUMENTS if block.get(field)), None)
            if given or block.get("name"):
                calls.append(Call(id, as_text(block.get("name")) or kind, as_text(block.get(given or "")), HOSTED))
            rest = {field: block[field] for field in block if not (field == given or field in STRUCTURE | _LINKS)}
            if text := "\n".join(_lines(rest)):
                hosted.append(Result(id, text, HOSTED, block.get("is_error") is True))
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
