"""pydantic-ai's message objects as chat messages, and back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
    is_multi_modal_content,
)

from recentd.protocol.adapters.pydantic_ai_fields import (
    SPOKEN_PARTS,
    request_message,
    response_blocks,
    response_message,
)
from recentd.protocol.adapters.translation import Translation
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.reading import part_type

# What one chat message stands for: a response with all its parts, or a request with one of its parts.
Original = tuple[ModelMessage, Any]

_HOSTED = ("builtin-tool-call", "builtin-tool-return")


class PydanticTranslation(Translation[Original]):
    def __init__(self, messages: Sequence[ModelMessage]) -> None:
        originals: list[Original] = []
        # The parts that say which tools and settings are in force, each with the number of originals before it.
        self._records: list[tuple[int, Original]] = []
        for message in messages:
            if message.kind == "request":
                for part in message.parts:
                    if part.part_kind in SPOKEN_PARTS:
                        originals.append((message, part))
                    else:
                        self._records.append((len(originals), (message, part)))
            elif message.parts:
                originals.append((message, message.parts))
        super().__init__(originals)

    def to_chat(self, original: Original) -> Message:
        message, held = original
        if message.kind == "response":
            return response_message(_dumped(ModelResponse(held)))
        if getattr(held, "metadata", None) is not None:  # the application's own, which need not be JSON
            held = replace(held, metadata=None)
        chat = request_message(_dumped(ModelRequest([held]))[0])
        failed = held.part_kind == "retry-prompt" or getattr(held, "outcome", "success") != "success"
        return chat | {"status": "error"} if failed and chat["role"] == "tool" else chat

    def contents(self) -> Iterable[object]:
        return (held for _, held in self.originals)

    def restore(self, context: Sequence[Message]) -> list[ModelMessage]:
        restored: list[ModelMessage] = []
        for _, group in groupby(self._restored(context), key=lambda original: id(original[0])):
            (message, *_), held = zip(*group, strict=True)
            parts = held[0] if message.kind == "response" else list(held)
            restored.append(message if parts == message.parts else replace(message, parts=parts))
        return restored

    def _restored(self, context: Sequence[Message]) -> Iterator[Original]:
        """With every record in its place. Those from before the window come just after the opening."""
        records = self._records[::-1]
        own, tool_names = ModelRequest([]), {}
        for fitted in context:
            if (index := self.index(fitted)) is not None:
                while records and records[-1][0] <= index:
                    yield records.pop()[1]
                message, held = self.originals[index]
                if fitted != self.sent(index):
                    held = self._edited(index, fitted)
                if message.kind == "response":
                    tool_names = {call["id"]: call["function"]["name"] for call in fitted.get("tool_calls", ())}
                yield message, held
            elif fitted["role"] == "assistant":
                yield (reply := ModelResponse([TextPart(read(fitted).text)])), reply.parts
            elif fitted["role"] == "tool":
                call_id = fitted["tool_call_id"]
                yield own, ToolReturnPart(tool_names[call_id], fitted["content"], call_id, outcome="interrupted")
            elif fitted["role"] == "system":
                yield own, SystemPromptPart(read(fitted).text)
            else:
                yield own, UserPromptPart(self._content(fitted["content"], range(len(self.originals))))
        yield from (record for _, record in reversed(records))

    def _edited(self, index: int, fitted: Message) -> Any:
        """The original's parts with what the daemon clipped, masked, redacted or left out."""
        message, held = self.originals[index]
        if message.kind == "response":
            return _edited_response(held, self.sent(index), fitted)
        content = self._content(fitted["content"], [index])
        if held.part_kind == "tool-return":  # a subclass's content has a type of its own, which cut text is not
            return ToolReturnPart(held.tool_name, content, held.tool_call_id, outcome=held.outcome)
        if held.part_kind == "speech" or fitted["role"] != self.sent(index)["role"]:
            return UserPromptPart(content)
        return replace(held, content=content)

    def _content(self, content: Any, sources: Sequence[int]) -> Any:
        """Chat content as pydantic-ai's. Its files are among those of the originals with these indexes."""
        if isinstance(content, str):
            return content
        return [
            block["text"] if part_type(block) == "text" else next(self._files(block, sources), "[file omitted]")
            for block in content
        ]

    def _files(self, block: Message, sources: Sequence[int]) -> Iterator[Any]:
        for index in sources:
            content = getattr(self.originals[index][1], "content", None)
            for file in filter(is_multi_modal_content, content if isinstance(content, list | tuple) else [content]):
                if request_message(_dumped(ModelRequest([UserPromptPart([file])]))[0])["content"] == [block]:
                    yield file


def _dumped(message: ModelMessage) -> list[Any]:
    parts: list[Any] = ModelMessagesTypeAdapter.dump_python([message], mode="json")[0]["parts"]
    return parts


def _edited_response(parts: Sequence[Any], sent: Message, fitted: Message) -> list[Any]:
    content = fitted.get("content") or []
    shown = [{"type": "text", "text": content}] if isinstance(content, str) else content
    blocks = response_blocks(_dumped(ModelResponse(parts)))
    lost = {part.part_kind for part, block in zip(parts, blocks, strict=True) if block and block not in shown}
    new_texts = [TextPart(block["text"]) for block in shown if block not in blocks and part_type(block) == "text"]
    calls = iter(zip(sent.get("tool_calls", ()), fitted.get("tool_calls", ()), strict=True))
    same_reasoning = fitted.get("reasoning_content") == sent.get("reasoning_content")
    # Signed thinking stays or goes as a whole, and so do a hosted tool's calls and results.
    dropped = (lost & {"thinking"}).union(_HOSTED if lost.intersection(_HOSTED) else ())

    kept: list[Any] = []
    for part, block in zip(parts, blocks, strict=True):
        kind = part.part_kind
        if kind == "tool-call":
            before, after = next(calls)
            kept.append(part if before == after else replace(part, args=after["function"]["arguments"]))
        elif kind == "thinking" and not block:
            kept.append(part if same_reasoning else replace(part, content=fitted.get("reasoning_content") or ""))
        elif block not in shown:
            kept += new_texts
            new_texts = []
        elif kind not in dropped:
            kept.append(part)
    if "thinking" in lost:  # OpenAI refuses an item's id without the reasoning that came before it
        kept = [replace(part, id=None) if getattr(part, "id", None) else part for part in kept]
    return kept + new_texts
