"""A request on its way through the daemon."""

from collections.abc import Callable

import attrs

from recentd.protocol.errors import RecentdError
from recentd.protocol.requests import AnyRequest


@attrs.define(eq=False)
class Call:
    """A request and the way back to its caller. Only the first answer counts, and answering never waits or fails."""

    request: AnyRequest
    size: int  # of the request, in bytes
    _on_answer: Callable[["Call", object], None]  # gets the result, or a RecentdError
    answered: bool = attrs.field(default=False, init=False)

    def answer(self, result: object) -> None:
        if not self.answered:
            self.answered = True
            self._on_answer(self, result)

    def fail(self, error: RecentdError) -> None:
        self.answer(error)
