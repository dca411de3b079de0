"""A conversation's one bounded channel. The supervisor owns it, so queued requests outlive a crash."""

import contextlib
from collections.abc import Callable

import attrs
import trio

from recentd.actors.conversation.job import Report
from recentd.actors.conversation.services import Call
from recentd.protocol.replies import Gauge

MAILBOX_SIZE = 256  # their bytes are bounded by the connections that they came on

Letter = Call | Report | None  # None only wakes it: it looks at its job, its waiting callers and the flags below


@attrs.define(eq=False)
class Mailbox:
    name: str
    leave: Callable[[str], None]  # the conversation's last act: from then on, a request starts a new actor
    used_at: float = 0.0
    retiring: bool = False  # exit as soon as there is nothing to do
    stopping: bool = False  # the daemon is shutting down
    # What the conversation shows its supervisor, which never awaits it.
    size: int = 0
    busy: bool = False
    gauge: Callable[[], Gauge] | None = None
    send: trio.MemorySendChannel[Letter] = attrs.field(init=False)
    inbox: trio.MemoryReceiveChannel[Letter] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.send, self.inbox = trio.open_memory_channel[Letter](MAILBOX_SIZE)

    @property
    def empty(self) -> bool:
        return not self.inbox.statistics().current_buffer_used

    def wake(self) -> None:
        with contextlib.suppress(trio.WouldBlock):  # a full mailbox wakes it anyway
            self.send.send_nowait(None)
