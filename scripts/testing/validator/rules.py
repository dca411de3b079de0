"""What the validator asks of each provider, and the pairing of calls with results that they all have."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Message = dict[str, Any]
Effect = tuple[str, object]  # the name of something that holds until it is changed, and its new value

COMPACTION = "the provider's compaction"  # an effect that replaces all before it
MAX_CACHE_MARKS = 4


class Rules:
    """One provider's rules for one context, which it is shown a message at a time, whatever shape that has."""

    results_in_one_message = False

    def __init__(self, history: Sequence[Message], *, request: bool = False) -> None:
        self.history = history
        self.request = request  # a whole request to this provider, not a context that may go to any with its shape
        self.awaited: list[Any] = []  # the ids of the calls that must be answered next
        self._answering = False

    # Rules that recentd need not mend: a kind of fault that the history has is not reported.

    def recognises(self, message: Message) -> bool:
        """Whether the message can only be in this provider's shape."""
        return False

    def message_faults(self, message: Message) -> Iterable[str]:
        return ()

    def native_faults(self, previous: Message, message: Message) -> Iterable[str]:
        """Asked only if the history is in this provider's shape. `previous` is empty after the system prompt."""
        return ()

    # Rules that hold whatever the history is.

    def calls(self, message: Message) -> list[Any]:
        return []

    def results(self, message: Message) -> list[Any]:
        return []

    def may_come_before_results(self, message: Message) -> bool:
        return False

    def next_faults(self, message: Message) -> Iterator[str]:
        results, awaited = self.results(message), self.awaited
        if awaited and self._answering and self.results_in_one_message:
            yield f"the call {awaited[0]} has no result in the message after it"
            awaited.clear()
        for result in results:
            if result in awaited:
                awaited.remove(result)
            elif not self.takes_late_result(result):
                yield f"the result for {result} follows no call"
        if awaited and not results and not self.may_come_before_results(message):
            yield f"the call {awaited[0]} has no result"
            awaited.clear()
        self._answering = bool(results)
        awaited += self.calls(message)

    def takes_late_result(self, call_id: Any) -> bool:
        return False

    def final_faults(self) -> Iterator[str]:
        """The faults of all that it was shown. It may be shown more afterwards."""
        if self.request and self.awaited:
            yield f"the call {self.awaited[0]} has no result"

    def effects(self, message: Message) -> Iterable[Effect]:
        return ()

    def unread(self, message: Message) -> list[object]:
        """What no model reads in the message that it was last shown."""
        return []


def is_system(message: Message) -> bool:
    return message.get("role") in ("system", "developer")


def objects(value: object) -> list[Message]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def object_at(holder: Message, *names: str) -> Message:
    """The first of these fields that holds an object; else an empty one."""
    return next((holder[name] for name in names if isinstance(holder.get(name), dict)), {})


def blocks(holder: Message, *kinds: str) -> list[Message]:
    """The blocks of `content`: all, or those of these types."""
    return [block for block in objects(holder.get("content")) if not kinds or block.get("type") in kinds]


def is_blank(content: object) -> bool:
    return not (content.strip() if isinstance(content, str) else content)


def is_broken_json(value: object) -> bool:
    try:
        if isinstance(value, str):
            json.loads(value)
    except (ValueError, RecursionError):
        return True
    return False
