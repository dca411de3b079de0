"""Reads the provider's count of a request from the reply as it passes, and decodes only what may hold it."""

import contextlib
from collections.abc import Callable

import attrs
import msgspec

from recentd.actors.servers.http import limits
from recentd.actors.servers.http.apis.api import Api

_USAGE = b'_tokens"'
_TOO_LONG = b'"context_length_exceeded"'


@attrs.define
class UsageReader:
    _api: Api
    _streamed: bool
    _length: int  # of the whole reply, or -1
    _on_usage: Callable[[int], None]
    _on_too_long: Callable[[], None]  # a stream may say so after its status of 200, too late to try again
    _pending: bytearray = attrs.field(init=False, factory=bytearray)
    _done: bool = attrs.field(init=False, default=False)

    def feed(self, chunk: bytes) -> None:
        if self._done:
            return
        if self._streamed and (end := chunk.rfind(b"\n") + 1):
            lines = chunk
            if self._pending or end < len(chunk):
                lines, self._pending = bytes(self._pending + chunk[:end]), bytearray(chunk[end:])
            if _USAGE in lines or _TOO_LONG in lines:
                for line in lines.splitlines():
                    self._read(line.removeprefix(b"data:"))
            return
        self._pending += chunk
        if len(self._pending) == self._length:
            self.finish()
        elif len(self._pending) > limits.MAX_INSPECTED_BYTES:
            self._pending.clear()  # the rest is not JSON by itself, and so is passed over too

    def finish(self) -> None:
        self._read(self._pending.removeprefix(b"data:"))
        self._done = True

    def _read(self, json: bytes | bytearray) -> None:
        if self._done:
            return
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            if _USAGE in json and (tokens := self._api.input_tokens(bytes(json))):
                self._done = True
                self._on_usage(tokens)
            elif _TOO_LONG in json and msgspec.json.decode(json, type=_Event).code == "context_length_exceeded":
                self._done = True
                self._on_too_long()


class _Error(msgspec.Struct):
    code: str | int | None = None


class _Event(msgspec.Struct):
    """OpenAI's APIs give an error's code on the event, on its `error`, or on that of its `response`."""

    own_code: str | int | None = msgspec.field(default=None, name="code")
    error: _Error | None = None
    response: "_Event | None" = None

    @property
    def code(self) -> str | int | None:
        return self.response.code if self.response else self.error.code if self.error else self.own_code
