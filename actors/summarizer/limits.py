"""How much a model takes in and needs for its output, learnt from its replies."""

import logging

import attrs
import trio

SMALLEST_INPUT = 1_000  # below this the prompt leaves no room for a conversation
_REASONING_ROOM = (0, 4_096, 16_384)
_OVERFLOWS_TO_LOWER = 3
_LOWERED_SECONDS = 600.0

log = logging.getLogger(__name__)


def halved(limit: int, too_long: int) -> int:
    """The input limit to try after a request of `too_long` tokens overflowed."""
    limit //= 2
    while limit >= too_long:  # or the same request would be made again
        limit //= 2
    return max(limit, SMALLEST_INPUT)


@attrs.define
class Limits:
    """Shared by all jobs.

    One job's overflow may be due to its own text, and a lower limit means shorter memos. So new jobs start with a
    lower limit only after several jobs needed one, and no much larger request succeeded. That lasts ten minutes.
    """

    configured: int
    reasoning_room: int = 0  # added to the output limit, once the model has been seen to need it
    _lowered: list[int] = attrs.Factory(list)
    _lowered_until: float = 0.0

    def input_tokens(self) -> int:
        if len(self._lowered) < _OVERFLOWS_TO_LOWER:
            return self.configured
        if trio.current_time() >= self._lowered_until:
            del self._lowered[0]  # one more overflow lowers the limit again
            return self.configured
        return max(self._lowered)

    def note_accepted(self, tokens: int) -> None:
        if self._lowered and tokens > 1.5 * max(self._lowered):
            self._lowered.clear()

    def note_lowered(self, limit: int) -> None:
        self._lowered = [*self._lowered, limit][-_OVERFLOWS_TO_LOWER:]
        if len(self._lowered) == _OVERFLOWS_TO_LOWER and trio.current_time() >= self._lowered_until:
            self._lowered_until = trio.current_time() + _LOWERED_SECONDS
            fields = {"llm_input_tokens": self.configured, "sending_at_most": max(self._lowered)}
            log.warning("the model's window is too small", extra={"fields": fields})

    def more_reasoning_room(self, tried: int) -> bool:
        """Raises the room for reasoning above `tried`. False if that was the maximum."""
        self.reasoning_room = max(self.reasoning_room, next((room for room in _REASONING_ROOM if room > tried), 0))
        return self.reasoning_room > tried
