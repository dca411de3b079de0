"""A conversation while it is being read from another program's file."""

import re
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import attrs

from recentd.protocol.errors import BadRequest
from recentd.protocol.messages import Message

Time = str | float | None  # ISO 8601, or Unix time in seconds or milliseconds

BOOKKEEPING = "bookkeeping rows"
OFF_BRANCH = "messages off the live branch"
OWN_SUMMARIES = "summaries of messages that are imported whole"
THINKING = "thinking that no provider would take back"
FILES = "images and files that are only named"

_MILLISECONDS_FROM = 1e11  # as seconds, this is after the year 5000


@attrs.define
class Draft:
    name: str | None = None
    messages: list[Message] = attrs.Factory(list)
    skipped: Counter[str] = attrs.Factory(Counter)
    _times: list[str | None] = attrs.Factory(list)
    _unanswered: list[str] = attrs.Factory(list)  # the ids of the latest calls

    def add(self, message: Message, time: Time = None) -> None:
        self._unanswered = []
        self._append(message, time)

    def say(self, role: str, content: str | list[Any], time: Time = None, **fields: str) -> None:
        """Adds a message, unless it is empty: providers refuse those."""
        if content.strip() if isinstance(content, str) else content:
            self.add({"role": role, "content": content, **fields}, time)
        else:
            self.skip("empty messages")

    def call(self, name: str, arguments: str, time: Time = None) -> None:
        """Adds an OpenAI tool call, for a file that gives its calls no ids."""
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.add({"role": "assistant", "content": None}, time)
        calls = self.messages[-1].setdefault("tool_calls", [])
        self._unanswered.append(f"call_{len(self.messages)}_{len(calls)}")
        function = {"name": re.sub(r"[^A-Za-z0-9_-]", "_", name), "arguments": arguments}
        calls.append({"id": self._unanswered[-1], "type": "function", "function": function})

    def result(self, name: str, text: str, time: Time = None) -> None:
        """Answers the oldest open `call`. If the file left the call out, one is made for it."""
        if not self._unanswered:
            self.call(name, "{}", time)
        self._append({"role": "tool", "tool_call_id": self._unanswered.pop(0), "content": text}, time)

    def add_result_block(self, block: dict[str, Any], time: Time = None) -> None:
        """Adds an Anthropic `tool_result`. Those of one turn must share a message."""
        last = self.messages[-1]["content"] if self.messages else None
        if last and isinstance(last, list) and last[-1].get("type") == "tool_result":
            last.append(block)
        else:
            self.say("user", [block], time)

    def skip(self, what: str, count: int = 1) -> None:
        if count:
            self.skipped[what] += count

    def fields(self) -> dict[str, Any]:
        """As in an export. A message with no time has that of the one before it."""
        times, latest = [], next(filter(None, self._times), None)
        for time in self._times:
            times.append(latest := time or latest)
        return {"id": self.name, "messages": self.messages, "times": times if latest else None}

    def _append(self, message: Message, time: Time) -> None:
        self.messages.append(message)
        try:
            self._times.append(_iso(time) if time else None)
        except (ValueError, TypeError, OverflowError, OSError):
            self._times.append(None)
            self.skip("times that cannot be read")


def _iso(time: str | float) -> str:
    if isinstance(time, str):
        datetime.fromisoformat(time)
        return time
    return datetime.fromtimestamp(time / 1000 if time > _MILLISECONDS_FROM else time, UTC).isoformat()


def branch(parents: Mapping[str, str | None], leaf: str | None) -> list[str]:
    """The ids from a tree's root to `leaf`."""
    path: dict[str, None] = {}
    while leaf:
        if leaf not in parents:
            raise BadRequest(f"it refers to message {leaf!r}, which it does not hold")
        if leaf in path:
            raise BadRequest(f"message {leaf!r} is its own ancestor")
        path[leaf] = None
        leaf = parents[leaf]
    return list(reversed(path))


def has(value: object, *fields: str) -> bool:
    return isinstance(value, dict) and all(field in value for field in fields)


def any_row_has(value: object, *fields: str) -> bool:
    return isinstance(value, list) and any(has(row, *fields) for row in value)
