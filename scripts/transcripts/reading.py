"""Files into transcripts, checked so well that the daemon will take every one of them."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import attrs
import msgspec

from recentd.protocol.errors import BadRequest, RecentdError
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.reading import part_type
from recentd.protocol.messages.shapes.openai_responses import ITEM_KINDS
from recentd.scripts.transcripts import langchain, neko, request
from recentd.scripts.transcripts.checking import checked_message, checked_transcript
from recentd.scripts.transcripts.documents import read_documents
from recentd.scripts.transcripts.draft import Draft
from recentd.scripts.transcripts.formats import FORMATS, Format, format_of
from recentd.scripts.transcripts.transcript import Transcript, Unreadable

Source = Literal["auto", "neko", "langchain"]

_STANDARD_INPUT = Path("-")
_NAME_FIELDS = ("id", "conversation", "name")
_KNOWN = (
    f"The known formats are {', '.join(format_.NAME for format_ in FORMATS)}, LangChain, N.E.K.O, recentd's export, "
    "and the messages or request bodies of OpenAI, Anthropic, Gemini, Bedrock, the Vercel AI SDK and Ollama"
)


def read_transcripts(paths: Iterable[Path], source: Source = "auto") -> Iterator[Transcript]:
    """The conversations in files and in N.E.K.O folders. Raises Unreadable, perhaps after yielding some."""
    for path in paths:
        files = neko.files_in(path) if path.is_dir() else [path]
        if not files:
            raise Unreadable(f"{path}: this folder has no NAME/recent.json or recent_NAME.json; name the files in it")
        for file in files:
            label = "standard input" if file == _STANDARD_INPUT else file
            try:
                with contextlib.nullcontext(sys.stdin.buffer) if file == _STANDARD_INPUT else file.open("rb") as lines:
                    yield from _FileReader(file, source).transcripts(read_documents(lines))
            except Unreadable as error:
                raise Unreadable(f"{label}: {error}") from None
            except OSError as error:
                raise Unreadable(f"{label}: {error.strerror}") from None


@attrs.define
class _FileReader:
    path: Path
    source: Source
    count: int = 0  # conversations so far

    def transcripts(self, documents: Iterator[tuple[int, Any]]) -> Iterator[Transcript]:
        for line, value in documents:
            if isinstance(value, dict) and not _is_conversation(value) and not self.count:
                lines, rows = zip((line, value), *documents, strict=True)
                yield self._transcript(list(rows), "", lines)
            elif isinstance(value, list) and value and _is_conversation(value[0]):
                for index, inner in enumerate(value):
                    yield self._transcript(inner, f"line {line}, conversation at index {index}")
            else:
                yield self._transcript(value, f"line {line}")
        if not self.count:
            raise Unreadable("it holds no conversation")

    def _transcript(self, value: Any, place: str, lines: tuple[int, ...] = ()) -> Transcript:
        """`lines` gives each row's line, in a file of one row a line."""
        self.count += 1
        try:
            if format_ := format_of(value):
                place = f"{place}, read as {format_.NAME}".removeprefix(", ")
                fields = _converted(format_, value)
            else:
                fields = self._unconverted(value, place, lines)
            return checked_transcript(fields | {"id": self._name(fields)})
        except (RecentdError, msgspec.ValidationError) as error:
            cause = error.message if isinstance(error, RecentdError) else str(error).replace("`$", "`")
            raise Unreadable(f"{place}: {cause}" if place else cause) from None

    def _unconverted(self, value: Any, place: str, lines: tuple[int, ...]) -> dict[str, Any]:
        """The fields of a conversation whose messages are a provider's, or LangChain's."""
        body = {"messages": value} if isinstance(value, list) else value
        field = request.messages_field(body)
        items = request.messages_in(body, field) if field else None
        if not isinstance(items, list):
            raise Unreadable(f"{place}: expected an array of messages, or an object with one. {_KNOWN}")
        messages = []
        for index, item in enumerate(items):
            try:
                messages.append(_message(item, exported="times" in body))
            except RecentdError as error:
                where = f"line {lines[index]}" if lines else f"{place}, message at index {index}"
                advice = f". {_KNOWN}" if isinstance(error, BadRequest) else ""
                raise Unreadable(f"{where}: {error.message}{advice}") from None
        return self._arranged(body | {"messages": items, "skipped": request.left_out(body)}, messages)

    def _arranged(self, fields: dict[str, Any], messages: list[Message]) -> dict[str, Any]:
        """The fields, with N.E.K.O's memo taken out of the messages, or a request's system prompt put among them."""
        arranged = {field: value for field, value in fields.items() if value is not None} | {"messages": messages}
        parallel = [field for field in ("times", "input_tokens") if isinstance(fields.get(field), list)]
        if messages and self._is_memo(fields["messages"][0], messages[0]):
            memo = neko.memo_in(read(messages[0]).text)
            arranged["memos"] = [{"covered": 0, "text": memo}] if memo else []
            arranged |= {field: arranged[field][1:] for field in ("messages", *parallel)}
        elif (system := request.system_in(fields)) and messages[:1] != [system]:
            arranged["messages"] = [checked_message(system), *messages]
            arranged |= {field: fields[field][:1] + fields[field] for field in parallel}
        return arranged

    def _is_memo(self, entry: dict[str, Any], message: Message) -> bool:
        if self.source == "langchain" or not langchain.is_entry(entry) or message["role"] != "system":
            return False
        # A prefix in a language that we do not know: go by the file's name, unless LangChain itself wrote the entry.
        by_name = neko.character_of(self.path) is not None and "additional_kwargs" not in entry.get("data", entry)
        return self.source == "neko" or by_name or neko.has_memo_prefix(read(message).text)

    def _name(self, fields: dict[str, Any]) -> Any:
        for field in _NAME_FIELDS:
            if (name := fields.get(field)) not in (None, ""):
                return str(name) if type(name) is int else name
        stem = "imported" if self.path == _STANDARD_INPUT else neko.character_of(self.path) or self.path.stem
        return stem if self.count == 1 else f"{stem}-{self.count}"


def _is_conversation(value: object) -> bool:
    """As against one row of a conversation."""
    return isinstance(value, list) or bool(format_of(value) or request.messages_field(value))


def _converted(format_: Format, value: Any) -> dict[str, Any]:
    draft = Draft()
    try:
        format_.read(value, draft)
    except UnicodeEncodeError:  # in a message's text it is replaced instead
        raise BadRequest("a field that should hold no such text has half of a surrogate pair") from None
    return draft.fields() | {"messages": list(map(checked_message, draft.messages)), "skipped": dict(draft.skipped)}


def _message(item: object, *, exported: bool) -> Message:
    if isinstance(item, dict) and langchain.is_entry(item):
        item = langchain.to_message(item)
    message = checked_message(item, exported=exported)
    # The daemon passes on items of types that it does not know. In another program's file they are its own events.
    kind = "" if exported or message.get("role") else part_type(message)
    if kind and kind not in ITEM_KINDS and not kind.endswith(("_call", "_call_output")):
        raise BadRequest(f"{kind!r} is not the type of a Responses item")
    return message
