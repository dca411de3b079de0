"""Files into transcripts, checked so well that the daemon will take every one of them."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import attrs

from recentd.protocol.errors import RecentdError
from recentd.protocol.messages import Message, read
from recentd.scripts.transcripts import langchain, neko
from recentd.scripts.transcripts.checking import checked_message, checked_transcript
from recentd.scripts.transcripts.documents import read_documents
from recentd.scripts.transcripts.transcript import Transcript, Unreadable

Source = Literal["auto", "neko", "langchain"]

_STANDARD_INPUT = Path("-")
_NAME_FIELDS = ("id", "conversation", "name")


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
            if _is_message(value) and not self.count:
                lines, messages = zip((line, value), *documents, strict=True)
                yield self._transcript(list(messages), "", lines)
            elif isinstance(value, list) and value and (isinstance(value[0], list) or _has_messages(value[0])):
                for index, inner in enumerate(value):
                    yield self._transcript(inner, f"line {line}, conversation at index {index}")
            else:
                yield self._transcript(value, f"line {line}")
        if not self.count:
            raise Unreadable("it holds no conversation")

    def _transcript(self, value: Any, place: str, lines: tuple[int, ...] = ()) -> Transcript:
        """`lines` gives each message's line, in a file of one message a line."""
        self.count += 1
        fields = {"messages": value} if isinstance(value, list) else value
        if not _has_messages(fields) or not isinstance(fields["messages"], list):
            raise Unreadable(f"{place}: expected an array of messages, or an object with one under `messages`")
        messages = []
        for index, item in enumerate(fields["messages"]):
            try:
                messages.append(_message(item))
            except RecentdError as error:
                where = f"line {lines[index]}" if lines else f"{place}, message at index {index}"
                raise Unreadable(f"{where}: {error.message}") from None
        try:
            return checked_transcript(self._arranged(fields, messages) | {"id": self._name(fields)})
        except RecentdError as error:
            raise Unreadable(f"{place}: {error.message}" if place else error.message) from None

    def _arranged(self, fields: dict[str, Any], messages: list[Message]) -> dict[str, Any]:
        """The fields, with N.E.K.O's memo taken out of the messages, or Anthropic's `system` put among them."""
        arranged = {field: value for field, value in fields.items() if value is not None} | {"messages": messages}
        parallel = [field for field in ("times", "input_tokens") if isinstance(fields.get(field), list)]
        if messages and self._is_memo(fields["messages"][0], messages[0]):
            memo = neko.memo_in(read(messages[0]).text)
            arranged["memos"] = [{"covered": 0, "text": memo}] if memo else []
            arranged |= {field: arranged[field][1:] for field in ("messages", *parallel)}
        elif system := fields.get("system"):
            arranged["messages"] = [checked_message({"role": "system", "content": system}), *messages]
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


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and ("role" in value or "type" in value) and "messages" not in value


def _has_messages(value: object) -> bool:
    return isinstance(value, dict) and "messages" in value and "role" not in value


def _message(item: object) -> Message:
    if isinstance(item, dict) and langchain.is_entry(item):
        item = langchain.to_message(item)
    return checked_message(item)
