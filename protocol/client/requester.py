"""Getting one request answered: idempotency keys, and which failures are retried for how long."""

import itertools
import os
import random
import time
from pathlib import Path
from typing import Any, Protocol

from msgspec import Raw

from recentd.protocol.client.context import ContextCache
from recentd.protocol.client.packing import pack_request
from recentd.protocol.client.wire import Envelope, NoReply, NotSent, as_exception
from recentd.protocol.errors import RecentdError, Unavailable

RETRY_SECONDS = 15.0
_FIRST_PAUSE = 0.01
_LONGEST_PAUSE = 0.5

_KEYED = frozenset({"append", "turn"})
# Not `rewind` and `delete`, which would destroy what was written in between, nor `fork`, which would be refused.
_REPEATABLE = _KEYED | {
    "configure", "context", "sync", "history", "memos", "search", "pin", "unpin", "jobs", "close", "status", "list",
    "system", "redact",
}  # fmt: skip


class Transport(Protocol):
    async def exchange(self, id: int, frame: bytes) -> Envelope:
        """Sends the frame and returns its reply. Raises NotSent or NoReply."""

    async def pause(self, seconds: float) -> None: ...


class Requester:
    """Sends requests and retries them. One client and all its conversation objects share one."""

    def __init__(self, path: Path, transport: Transport, retry_for: float) -> None:
        self.cache = ContextCache()
        self.closed = False
        self._path = path
        self._transport = transport
        self._retry_for = retry_for
        self._ids = itertools.count(1)
        self._reached = False  # only a daemon that has answered before is waited for when it is absent

    async def request(self, op: str, /, **fields: Any) -> Raw:
        """The result, still packed. Fields that are None are left out."""
        request = {field: value for field, value in fields.items() if value is not None}
        request["op"] = op
        request["id"] = id = next(self._ids)
        if op in _KEYED and "key" not in request:
            request["key"] = os.urandom(12).hex()
        frame = pack_request(request)
        pause, deadline = _FIRST_PAUSE, None
        while True:
            if self.closed:
                raise RuntimeError("this recentd client is closed")
            try:
                reply = await self._transport.exchange(id, frame)
            except (NotSent, NoReply) as failure:
                error, retry = self._classify_failure(failure, request)
            else:
                self._reached = True
                if reply.error is None:
                    return reply.result
                error = as_exception(reply.error)
                retry = isinstance(error, Unavailable) and _repeatable(request)
            deadline = deadline or time.monotonic() + self._retry_for
            if not retry or time.monotonic() >= deadline:
                if op in _KEYED:
                    error.details["key"] = request["key"]
                raise error
            await self._transport.pause(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _classify_failure(self, failure: NotSent | NoReply, request: dict[str, Any]) -> tuple[RecentdError, bool]:
        cause = failure.__cause__
        if isinstance(failure, NotSent):
            absent = isinstance(cause, FileNotFoundError | ConnectionRefusedError)
            retry = self._reached if absent else isinstance(cause, ConnectionError | BlockingIOError)
            return unreachable(self._path, cause), retry
        self._reached |= isinstance(cause, ConnectionError)
        error = Unavailable(
            f"no reply from recentd at {self._path} ({cause}); `{request['op']}` may or may not have taken effect"
        )
        return error, isinstance(cause, ConnectionError) and _repeatable(request)


def unreachable(path: Path, cause: BaseException | None) -> Unavailable:
    reason = getattr(cause, "strerror", None) or cause
    return Unavailable(f"cannot reach recentd at {path} ({reason}); is `recentd serve` running with that socket?")


def _repeatable(request: dict[str, Any]) -> bool:
    # A caller's own summary, sent again, could be taken to cover messages that it never saw.
    return request["op"] in _REPEATABLE or (request["op"] == "compact" and "summary" not in request)
