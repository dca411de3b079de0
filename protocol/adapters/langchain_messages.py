"""LangChain's messages as chat messages, and back.

LangChain's own converters drop signatures, metadata and artifacts. Here each chat message carries a label that leads
back to its original, so the model gets that very object unless the daemon had to change it.
"""

import json
import zlib
from collections.abc import Sequence
from itertools import chain
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, SystemMessage, ToolMessage, convert_to_messages

from recentd.protocol.adapters.langchain_fields import CALL_BLOCKS, chat_message, without_call_blocks
from recentd.protocol.client.packing import pack_messages
from recentd.protocol.messages import Message
from recentd.protocol.messages.editing import comparable
from recentd.protocol.messages.reading import part_type


class Translation:
    """One list of messages, on its way to the daemon and back."""

    def __init__(self, originals: Sequence[BaseMessage], first: int = 1) -> None:
        self.messages = [_to_chat(original) for original in originals]
        self._by_label: dict[str, tuple[Message, BaseMessage]] = {}
        for index, packed in enumerate(pack_messages(list(map(comparable, self.messages)))):
            # Not LangChain's id, which is new in each run for a caller who passes the whole history as dicts.
            label = self.messages[index]["id"] = f"{index + first}-{zlib.crc32(packed):x}"
            self._by_label[label] = self.messages[index], originals[index]

    def owns(self, fitted: Sequence[Message]) -> bool:
        return all(message["id"] in self._by_label for message in fitted if "id" in message)

    def restore(self, fitted: Message) -> BaseMessage:
        if "id" not in fitted:  # the daemon's own: the opening, an interrupted call's result, or an orphan's text
            return convert_to_messages([fitted])[0]
        sent, original = self._by_label[fitted["id"]]
        return original if fitted == sent else _edited(original, sent, fitted)


def following(last: Message, seq: int, originals: Sequence[BaseMessage]) -> list[Message]:
    """What `originals` hold after the stored message `last`, labelled as a later sync will label it."""
    backwards = range(len(originals) - 1, -1, -1)
    ends = (at + 1 for at in backwards if Translation([originals[at]], seq).messages[0]["id"] == last.get("id"))
    # Other middleware may have shown the model a last message that the state does not hold.
    replies = (at for at in backwards if isinstance(originals[at], AIMessage))
    return Translation(originals[next(chain(ends, replies), len(originals)) :], seq + 1).messages


def _to_chat(original: BaseMessage) -> Message:
    role = _role(original)
    message = chat_message(role, vars(original))
    if role == "assistant" and isinstance(original, AIMessage):
        if isinstance(original.content, list):
            message["content"] = [_signed(block) for block in without_call_blocks(original.content)]
        if reasoning := original.additional_kwargs.get("reasoning_content"):
            message["reasoning_content"] = reasoning
    return message


def _role(original: BaseMessage) -> str:
    if original.type in ("human", "HumanMessageChunk"):  # pydantic's isinstance is slow
        return "user"
    if isinstance(original, AIMessage):
        return "assistant"
    if isinstance(original, ToolMessage):
        return "tool"
    if isinstance(original, SystemMessage):
        return "system"
    if isinstance(original, ChatMessage) and original.role in ("system", "developer", "assistant"):
        return original.role
    return "user"


def _signed(block: Any) -> Any:
    """LangChain's standard form of signed thinking in Anthropic's, so that the daemon knows when to leave it out."""
    if part_type(block) == "reasoning" and (signature := block.get("extras", {}).get("signature")):
        return {"type": "thinking", "thinking": block.get("reasoning", ""), "signature": signature}
    return block


def _edited(original: BaseMessage, sent: Message, fitted: Message) -> BaseMessage:
    """`original` with what the daemon clipped, masked or left out."""
    content = fitted.get("content") or ""
    if not isinstance(original, AIMessage):
        return original.model_copy(update={"content": content})

    extra = dict(original.additional_kwargs)
    if "reasoning_content" in extra:
        extra["reasoning_content"] = fitted.get("reasoning_content", "")
    update: dict[str, Any] = {"additional_kwargs": extra}
    same_calls = fitted.get("tool_calls") == sent.get("tool_calls")
    if not same_calls:
        extra.pop("tool_calls", None)
        arguments = {call["id"]: call["function"]["arguments"] for call in fitted.get("tool_calls", ())}
        update["tool_calls"] = [{**call, "args": json.loads(arguments[call["id"]])} for call in original.tool_calls]
        update["invalid_tool_calls"] = [{**call, "args": arguments[call["id"]]} for call in original.invalid_tool_calls]
    if isinstance(original.content, list) and isinstance(content or [], list):
        shown = [_signed(block) for block in original.content]
        content = [original.content[shown.index(block)] if block in shown else block for block in content]
        # Changed calls lose their blocks; each provider's package writes those anew from `tool_calls`.
        content += [block for block in original.content if same_calls and part_type(block) in CALL_BLOCKS]
    return original.model_copy(update=update | {"content": content})
