"""Putting one transcript into the daemon, so that nothing is stored twice and nothing stored is changed."""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import attrs
import msgspec

from recentd.protocol import Client, Conflict, Conversation, MemoEntry
from recentd.protocol.limits import MAX_NAME_CHARS, MIB
from recentd.protocol.messages import Message
from recentd.protocol.replies import HistoryEntry
from recentd.scripts.cli.connect import listing
from recentd.scripts.transcripts import Transcript

Outcome = Literal["imported", "extended", "unchanged"]
Displaced = HistoryEntry[Message]

# Small enough that the daemon's other callers hardly notice one.
BATCH_BYTES = 2 * MIB
BATCH_MESSAGES = 2_000

# No model is paid for summaries that the file is about to bring. The note tells an import that was killed from an
# owner who turned `auto` off.
_PAUSED = {"auto": False, "instructions": "Paused by `recentd import`. If that was killed, run it again."}


class Stopped(Exception):
    """The import was interrupted between two requests."""


@attrs.frozen
class ImportResult:
    wanted: str
    name: str
    outcome: Outcome
    messages: int  # newly stored


def fingerprint(transcript: Transcript) -> str:
    return _digest((transcript.messages, transcript.memos[:1]))


def _digest(content: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(content, order="sorted")).hexdigest()


def fallback_name(transcript: Transcript) -> str:
    """Where a transcript goes when its own name holds something else. The same content always gets the same one."""
    return f"{transcript.id[: MAX_NAME_CHARS - 9]}-{fingerprint(transcript)[:8]}"


@attrs.frozen
class Importer:
    client: Client
    advance: Callable[[int], None]  # called with the number of messages processed
    stop: threading.Event

    def store(self, transcript: Transcript) -> ImportResult:
        restored = self._import_as(transcript.id, transcript) or self._import_as(fallback_name(transcript), transcript)
        if restored is None:
            raise Conflict(
                f"both {transcript.id!r} and {fallback_name(transcript)!r} hold other messages; use --prefix"
            )
        return restored

    def _import_as(self, name: str, transcript: Transcript) -> ImportResult | None:
        """None if the name holds another conversation."""
        chat, count = self.client.conversation(name), len(transcript.messages)
        stored = listing(self.client, name)
        if stored is None:
            self._write(chat, transcript, 0, {})
            self._add_displaced(chat, transcript.displaced, ())
            return ImportResult(transcript.id, name, "imported", count)

        memos = chat.memos() if transcript.memos else []
        choices = chat.status().choices
        if not _shares_prefix(chat, memos, transcript):
            if _left_paused(choices):  # the application has gone on from where an import was killed
                _resume(chat, transcript)
            return None
        self.advance(min(stored.seq, count))
        displaced = self._add_displaced(chat, transcript.displaced, chat.entries(displaced=True))
        if stored.seq > count and not _left_paused(choices):
            return ImportResult(transcript.id, name, "extended" if displaced else "unchanged", 0)

        # The same again, an import that was cut short, or a file that has grown.
        later = [memo for memo in transcript.memos if not memos or memo.covered > memos[-1].covered]
        self._write(chat, msgspec.structs.replace(transcript, memos=later), stored.seq, choices)
        added = max(0, count - stored.seq)
        return ImportResult(transcript.id, name, "extended" if later or added or displaced else "unchanged", added)

    def _write(self, chat: Conversation, transcript: Transcript, stored: int, choices: dict[str, Any]) -> None:
        with _policy_applied(chat, transcript, choices):
            self._put_memos(chat, [memo for memo in transcript.memos if memo.covered <= stored])
            self._append(chat, transcript, stored)
            if transcript.current_system is not None and not (stored and chat.status().system is not None):
                chat.system(transcript.current_system)
            if transcript.redactions:
                self.client.call("redact", conversation=chat.name, hashes=transcript.redactions)
            for seq in transcript.pins:
                chat.pin(seq)
            self._put_memos(chat, [memo for memo in transcript.memos if memo.covered > stored])

    def _append(self, chat: Conversation, transcript: Transcript, stored: int) -> None:
        for first, end in _batches(transcript.messages, stored):
            self._check_stop()
            messages, times = transcript.messages[first:end], transcript.times and transcript.times[first:end]
            key = _key(first, messages, times)
            reply = self.client.call(
                "append", conversation=chat.name, messages=messages, times=times, key=key, restore=True
            )
            if reply["seq"] != end:
                raise Conflict(f"something else wrote to {chat.name!r} during the import, which has stopped")
            self.advance(end - first)

    def _add_displaced(self, chat: Conversation, wanted: list[Displaced], stored: Iterable[Displaced]) -> bool:
        """Whether any were missing."""
        entries = _missing(wanted, stored) if wanted else []
        messages = [entry.message for _, entry in entries]
        for first, end in _batches(messages, 0):
            self._check_stop()
            batch = entries[first:end]
            self.client.call(
                "append",
                conversation=chat.name,
                messages=messages[first:end],
                times=[entry.time for _, entry in batch],
                displaced=[entry.seq for _, entry in batch],
                key=_key(batch[0][0], batch),
                restore=True,
            )
        return bool(entries)

    def _put_memos(self, chat: Conversation, memos: list[MemoEntry]) -> None:
        for memo in memos:
            self._check_stop()
            chat.compact(summary=memo.text, covered=memo.covered)

    def _check_stop(self) -> None:
        if self.stop.is_set():
            raise Stopped


@contextmanager
def _policy_applied(chat: Conversation, transcript: Transcript, choices: dict[str, Any]) -> Iterator[None]:
    """Sets the file's policy, unless the conversation has chosen its own."""
    left_paused = _left_paused(choices)
    if choices and not left_paused:
        yield
    elif transcript.memos or left_paused:
        try:
            chat.configure(**transcript.policy | _PAUSED)
            yield
        finally:
            _resume(chat, transcript)
    else:
        if transcript.policy:
            chat.configure(**transcript.policy)
        yield


def _left_paused(choices: dict[str, Any]) -> bool:
    return choices.get("instructions") == _PAUSED["instructions"]


def _resume(chat: Conversation, transcript: Transcript) -> None:
    chat.configure(**{key: transcript.policy.get(key) for key in _PAUSED})


def _shares_prefix(chat: Conversation, memos: list[MemoEntry], transcript: Transcript) -> bool:
    """Whether one history is a prefix of the other. A memo from before message 1 counts as content."""
    if memos and transcript.memos[0].covered == 0 and memos[0] != transcript.memos[0]:
        return False
    return all(message == entry.message for message, entry in zip(transcript.messages, chat.entries(), strict=False))


def _key(first: int, *content: object) -> str:
    """With this key, two imports of one file that run at once still store it once."""
    return f"import:{first}:{hashlib.sha256(msgspec.msgpack.encode(content)).hexdigest()}"


def _missing(wanted: list[Displaced], stored: Iterable[Displaced]) -> list[tuple[int, Displaced]]:
    """The entries of `wanted` that are not stored, each after its index. Equal ones are counted."""
    held = Counter(map(_digest, stored))
    missing = []
    for index, entry in enumerate(wanted):
        held[digest := _digest(entry)] -= 1
        if held[digest] < 0:
            missing.append((index, entry))
    return missing


def _batches(messages: list[Message], first: int) -> Iterator[tuple[int, int]]:
    size, count = 0, len(messages)
    for end in range(first + 1, count + 1):
        size += len(msgspec.msgpack.encode(messages[end - 1]))
        if size >= BATCH_BYTES or end - first == BATCH_MESSAGES or end == count:
            yield first, end
            first, size = end, 0
