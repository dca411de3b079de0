"""A conversation's one bounded channel. The supervisor owns it, so queued requests outlive a crash."""

import contextlib
from collections import deque
from collections.abc import Callable
from enum import Enum, auto

import attrs
import trio

from recentd.actors.conversation.job import Report
from recentd.actors.runtime.calls import Call
from recentd.protocol.limits import MIB
from recentd.protocol.replies import Gauge
from recentd.protocol.requests import Append

MAILBOX_SIZE = 256  # their bytes are bounded by the connections that they came on
_RUN_BYTES = MIB // 4  # of the appends that share a commit


class Signal(Enum):
    WAKE = auto()  # a timer is due or the model's health has changed: look at the job and the parked callers
    RETIRE = auto()  # exit, if there is still nothing to do


Mail = Call | Report | Signal


@attrs.define(eq=False)
class Mailbox:
    name: str
    leave: Callable[[str], None]  # the conversation's last act: from then on, a request starts a new actor
    _on_resize: Callable[[int], None]
    # Set by the supervisor.
    used_at: float = 0.0
    retiring: bool = False
    stopping: bool = False  # the daemon is shutting down
    # Set by the conversation, for the supervisor, which never awaits it.
    size: int = attrs.field(init=False, default=0)  # through `note_size`
    busy: bool = False
    gauge: Callable[[], Gauge] | None = None
    send: trio.MemorySendChannel[Mail] = attrs.field(init=False)
    _inbox: trio.MemoryReceiveChannel[Mail] = attrs.field(init=False)
    _ahead: deque[Mail] = attrs.field(init=False, factory=deque)  # out of the channel, but not taken yet

    def __attrs_post_init__(self) -> None:
        self.send, self._inbox = trio.open_memory_channel(MAILBOX_SIZE)

    @property
    def empty(self) -> bool:
        return not (self._ahead or self._inbox.statistics().current_buffer_used)

    def note_size(self, size: int) -> None:
        """The bytes of memory that the conversation holds now."""
        self._on_resize(size - self.size)
        self.size = size

    async def receive(self) -> Mail:
        return self._ahead.popleft() if self._ahead else await self._inbox.receive()

    def receive_nowait(self) -> Mail:
        return self._ahead.popleft() if self._ahead else self._inbox.receive_nowait()

    def appends_behind(self, first: Call) -> list[Call]:
        """The waiting appends that could share a commit with `first`. They stay here, and are offered only once."""
        run: list[Call] = []
        size = first.size
        if not self._ahead and _is_plain_append(first):
            while self._inbox.statistics().current_buffer_used and len(run) < MAILBOX_SIZE:
                self._ahead.append(mail := self._inbox.receive_nowait())
                if not (isinstance(mail, Call) and _is_plain_append(mail)) or (size := size + mail.size) > _RUN_BYTES:
                    break
                run.append(mail)
        return run

    def signal(self, signal: Signal) -> None:
        with contextlib.suppress(trio.WouldBlock):  # a full mailbox wakes it anyway
            self.send.send_nowait(signal)


def _is_plain_append(call: Call) -> bool:
    """Not a turn, whose context is that of its own moment."""
    request = call.request
    if type(request) is not Append:
        return False
    return bool(request.messages) and request.displaced is None and request.input_tokens is None
