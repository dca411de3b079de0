"""The client for plain threads: the same operations, run without an event loop."""

import functools
import os
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from recentd.protocol.address import find_socket
from recentd.protocol.client.conversation import AsyncConversation
from recentd.protocol.client.operations import Operations, Subscription
from recentd.protocol.client.pool import Pool
from recentd.protocol.client.requester import RETRY_SECONDS, Requester
from recentd.protocol.messages import Message
from recentd.protocol.replies import Event, HistoryEntry

P = ParamSpec("P")
T = TypeVar("T")


def finish(operation: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that awaits nothing but the blocking transport."""
    try:
        operation.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("an operation of the blocking client was suspended")


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """The method of `self.core`, with its signature and documentation, but blocking."""

    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self.core, *args, **kwargs))

    return call


class Conversation:
    """A handle on one conversation. It is only a name: making one costs nothing and creates nothing."""

    def __init__(self, core: AsyncConversation) -> None:
        self.name = core.name
        self.core = core

    turn = blocking(AsyncConversation.turn)
    append = blocking(AsyncConversation.append)
    context = blocking(AsyncConversation.context)
    sync = blocking(AsyncConversation.sync)
    configure = blocking(AsyncConversation.configure)
    compact = blocking(AsyncConversation.compact)
    system = blocking(AsyncConversation.system)
    redact = blocking(AsyncConversation.redact)
    history = blocking(AsyncConversation.history)
    memos = blocking(AsyncConversation.memos)
    search = blocking(AsyncConversation.search)
    run_tool = blocking(AsyncConversation.run_tool)
    pin = blocking(AsyncConversation.pin)
    unpin = blocking(AsyncConversation.unpin)
    rewind = blocking(AsyncConversation.rewind)
    jobs = blocking(AsyncConversation.jobs)
    status = blocking(AsyncConversation.status)
    close = blocking(AsyncConversation.close)
    delete = blocking(AsyncConversation.delete)

    def entries(self, *, after: int = 0, displaced: bool = False) -> Iterator[HistoryEntry[Message]]:
        """Iterates over all of `history`, a page at a time."""
        entries = self.core.entries(after=after, displaced=displaced)
        while True:
            try:
                yield finish(entries.__anext__())
            except StopAsyncIteration:
                return

    def fork(self, to: str, *, seq: int | None = None) -> "Conversation":
        """Copies the conversation, up to `seq`, to a new name."""
        return Conversation(finish(self.core.fork(to, seq=seq)))


class Client:
    """Connects on first use. Safe to share between threads and across a fork.

    `socket` defaults to `RECENTD_SOCKET`, then to the daemon's own default. A daemon that goes away is waited for
    during `retry_for` seconds. A call fails if the daemon is silent for `timeout` seconds.
    """

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        retry_for: float = RETRY_SECONDS,
        timeout: float | None = None,
    ) -> None:
        self.socket = find_socket(socket)
        self._pool = Pool(self.socket, timeout)
        self._requester = Requester(self.socket, self._pool, retry_for)
        self.core = Operations(self._requester)

    status = blocking(Operations.status)
    list = blocking(Operations.list)
    search = blocking(Operations.search)
    call = blocking(Operations.call)

    def conversation(self, name: str) -> Conversation:
        return Conversation(self.core.conversation(name))

    def watch(self, conversation: str | None = None) -> "Watch":
        """The events of one conversation or of all, from now until the daemon stops."""
        return Watch(self.socket, conversation)

    def close(self) -> None:
        self._requester.closed = True
        self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Watch:
    """An iterator of events. `close`, from any thread, ends it."""

    def __init__(self, path: Path, conversation: str | None) -> None:
        self._subscription = Subscription(path, conversation, timeout=None)
        while not self._subscription.confirmed:
            self._subscription.read()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while not self._subscription.events:
            if self._subscription.ended:
                raise StopIteration
            self._subscription.read()
        return self._subscription.events.popleft()

    def close(self) -> None:
        self._subscription.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
