"""The Vercel AI SDK's `ModelMessage`: calls are parts, and results are parts of `tool` messages."""

from collections.abc import Iterator, Sequence
from typing import Any

from recentd.scripts.testing.validator.rules import Message, Rules, blocks, object_at

_OUTPUT_VALUES = {
    "text": str,
    "error-text": str,
    "content": list,
    "json": object,
    "error-json": object,
    "execution-denied": object,
}


class Vercel(Rules):
    def __init__(self, history: Sequence[Message], *, request: bool = False) -> None:
        super().__init__(history, request=request)
        self._approvals: dict[str, Any] = {}  # the call of each request
        self._decided: list[Any] = []  # calls with an approval or a denial, which the SDK answers itself

    def recognises(self, message: Message) -> bool:
        return bool(blocks(message, "tool-call", "tool-result"))

    def message_faults(self, message: Message) -> Iterator[str]:
        if not all(part.get("toolName") for part in blocks(message, "tool-call", "tool-result")):
            yield "a call or result does not name its tool"
        for output in (object_at(part, "output") for part in blocks(message, "tool-result")):
            expected = _OUTPUT_VALUES.get(str(output.get("type")))
            if not expected or not isinstance(output.get("value"), expected):
                yield "a result's output is not of its type"

    def native_faults(self, previous: Message, message: Message) -> Iterator[str]:
        parts = blocks(message, "tool-result", "tool-approval-response")
        if message.get("role") == "tool" and not (parts and len(parts) == len(message["content"])):
            yield "a tool message holds more than results"
        if message.get("role") == "user" and len(blocks(message, "text", "image", "file")) < len(blocks(message)):
            yield "a user's part is not text, an image or a file"

    def calls(self, message: Message) -> list[Any]:
        return [part.get("toolCallId") for part in blocks(message, "tool-call") if not part.get("providerExecuted")]

    def results(self, message: Message) -> list[Any]:
        return [part.get("toolCallId") for part in blocks(message, "tool-result") if message.get("role") == "tool"]

    def may_come_before_results(self, message: Message) -> bool:
        return bool(blocks(message, "tool-approval-response"))

    def takes_late_result(self, call_id: Any) -> bool:
        return call_id in self._decided

    def next_faults(self, message: Message) -> Iterator[str]:
        for part in blocks(message, "tool-approval-request"):
            self._approvals[str(part.get("approvalId"))] = part.get("toolCallId")
        for approval in (str(part.get("approvalId")) for part in blocks(message, "tool-approval-response")):
            if approval in self._approvals:
                self._decided.append(self._approvals[approval])
                self.awaited = [call for call in self.awaited if call != self._approvals[approval]]
            else:
                yield f"the approval of {approval} follows no request"
        yield from super().next_faults(message)
