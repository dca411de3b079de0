"""A conversation's one bounded channel. The supervisor owns it, so queued requests outlive a crash."""

import contextlib
from collections.abc import Callable
from enum import Enum, auto

import attrs
import trio

from recentd.actors.conversation.job import Report
from recentd.actors.runtime.calls import Call
from recentd.protocol.replies import Gauge

MAILBOX_SIZE = 256  # their bytes are bounded by the connections that they came on


class Signal(Enum):
    WAKE = auto()  # a timer is due or the model's health has changed: look at the job and the parked callers
    RETIRE = auto()  # exit, if there is still nothing to do


Mail = Call | Report | Signal


@attrs.define(eq=False)
class Mailbox:
    name: str
    leave: Callable[[str], None]  # the conversation's last act: from then on, a request starts a new actor
    # Set by the supervisor.
    used_at: float = 0.0
    retiring: bool = False
    stopping: bool = False  # the daemon is shutting down
    # Set by the conversation, for the supervisor, which never awaits it.
    size: int = 0
    busy: bool = False
    gauge: Callable[[], Gauge] | None = None
    send: trio.MemorySendChannel[Mail] = attrs.field(init=False)
    inbox: trio.MemoryReceiveChannel[Mail] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.send, self.inbox = trio.open_memory_channel[Mail](MAILBOX_SIZE)

    @property
    def empty(self) -> bool:
        return not self.inbox.statistics().current_buffer_used

    def signal(self, signal: Signal) -> None:
        with contextlib.suppress(trio.WouldBlock):  # a full mailbox wakes it anyway
            self.send.send_nowait(signal)
