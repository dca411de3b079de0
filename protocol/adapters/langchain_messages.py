"""LangChain's messages as chat messages, and back. Its own converters drop signatures, metadata and artifacts."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, SystemMessage, ToolMessage, convert_to_messages

from recentd.protocol.adapters import langchain_block_calls as block_calls
from recentd.protocol.adapters import langchain_responses as responses
from recentd.protocol.adapters import langchain_settings as settings
from recentd.protocol.adapters.langchain_fields import CALL_BLOCKS, chat_message
from recentd.protocol.adapters.translation import Translation
from recentd.protocol.messages import Message
from recentd.protocol.messages.reading import part_type

# What providers' packages keep in `additional_kwargs` and send back to the model.
_REPLAYED = ("reasoning_content", "reasoning", "refusal")


class LangChainTranslation(Translation[BaseMessage]):
    def to_chat(self, original: BaseMessage) -> Message:
        role = _role(original)
        message = chat_message(role, vars(original))
        if isinstance(original, ToolMessage):
            message["content"] = responses.result_content(original)
            if original.status == "error":
                message["status"] = "error"
        elif role == "user" and isinstance(original.content, list):
            message["content"] = list(map(block_calls.as_result, original.content))
        elif role == "assistant" and isinstance(original, AIMessage):
            if isinstance(original.content, list):
                message["content"] = [_signed(block) for block in original.content if not _is_call(block)]
            if calls := block_calls.calls(original):
                message["content"] = _blocks(message["content"]) + calls
            if calls := responses.computer_calls(original):
                message["tool_calls"] = message.get("tool_calls", []) + calls
            if searches := list(filter(_is_search, original.additional_kwargs.get("tool_outputs", ()))):
                message["content"] = _blocks(message["content"]) + searches
            message |= {field: value for field in _REPLAYED if (value := original.additional_kwargs.get(field))}
        if role != "tool" and isinstance(message["content"], list):
            message["content"] = list(map(settings.as_setting, message["content"]))
        return message

    def contents(self) -> Iterable[object]:
        return (
            (it["type"], it["content"], it["name"], it["additional_kwargs"], it.get("role"), it.get("tool_call_id"),
             it.get("tool_calls"), it.get("invalid_tool_calls"), it.get("status"))
            for it in map(vars, self.originals)
        )  # fmt: skip

    def restore(self, context: Sequence[Message]) -> list[BaseMessage]:
        restored: list[BaseMessage] = []
        call_kinds: dict[str, str] = {}
        block_kinds: dict[str, str] = {}
        for given in context:
            fitted = block_calls.with_results_restored(given, block_kinds)
            index = self.index(fitted)
            if index is None and (effects := settings.carried_effects(fitted)) is not None:
                for effect in effects:
                    at = _opening_index(restored) if effect.leads else len(restored)
                    restored[at:at] = settings.holders(effect)
                continue
            fitted = settings.with_settings_restored(fitted)
            if index is None:
                kind = call_kinds.get(fitted.get("tool_call_id", ""))
                restored += [responses.missing_result(fitted, kind)] if kind else convert_to_messages([fitted])
                continue
            original, sent = self.originals[index], self.sent(index)
            if "tool_calls" in sent:
                call_kinds = responses.call_kinds(original)
            if sent["role"] == "assistant":
                block_kinds = {call["id"]: call["name"] for call in block_calls.calls(original)}
            restored.append(original if given == sent else _edited(original, sent, fitted))
        return restored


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


def _is_call(block: Any) -> bool:
    return part_type(block) in CALL_BLOCKS or responses.is_call(block) or block_calls.is_call(block)


def _is_search(block: Any) -> bool:
    return part_type(block) == "tool_search_output"


def _opening_index(messages: Sequence[BaseMessage]) -> int:
    return next((at for at, message in enumerate(messages) if _role(message) == "user"), len(messages))


def _blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else list(content or ())


def _signed(block: Any) -> Any:
    """LangChain's standard form of signed thinking in Anthropic's, so that the daemon knows when to leave it out."""
    if part_type(block) == "reasoning" and (signature := block.get("extras", {}).get("signature")):
        return {"type": "thinking", "thinking": block.get("reasoning", ""), "signature": signature}
    return block


def _edited(original: BaseMessage, sent: Message, fitted: Message) -> BaseMessage:
    """`original` with what the daemon clipped, masked, redacted or left out."""
    update: dict[str, Any] = {"content": fitted.get("content") or "", "name": fitted.get("name")}
    if isinstance(original, ToolMessage):
        update["content"] = responses.with_result_content(original, update["content"])
    elif isinstance(original, AIMessage):
        update |= _edited_reply(original, sent, fitted)
    return original.model_copy(update=update)


def _edited_reply(original: AIMessage, sent: Message, fitted: Message) -> dict[str, Any]:
    extra = {field: value for field, value in original.additional_kwargs.items() if field not in _REPLAYED}
    extra |= {field: fitted[field] for field in _REPLAYED if field in fitted}
    if "reasoning_content" in original.additional_kwargs:
        extra.setdefault("reasoning_content", "")  # some providers require the field
    update: dict[str, Any] = {"additional_kwargs": extra}
    blocks = original.content if isinstance(original.content, list) else []
    call_blocks = [block_calls.with_arguments(block, fitted) for block in blocks if _is_call(block)]
    if "tool_outputs" in extra:
        extra["tool_outputs"] = [block_calls.with_arguments(item, fitted) for item in extra["tool_outputs"]]
    if fitted.get("tool_calls") != sent.get("tool_calls"):
        arguments = {call["id"]: call["function"]["arguments"] for call in fitted.get("tool_calls", ())}
        update["tool_calls"] = [{**call, "args": json.loads(arguments[call["id"]])} for call in original.tool_calls]
        update["invalid_tool_calls"] = [{**call, "args": arguments[call["id"]]} for call in original.invalid_tool_calls]
        # Each provider's package writes an ordinary call's other forms anew from `tool_calls`.
        call_blocks = [
            responses.with_arguments(block, arguments)
            for block in call_blocks
            if responses.is_call(block) or block_calls.is_call(block)
        ]
        extra.pop("tool_calls", None)
        extra.pop("function_call", None)
        if "tool_outputs" in extra:
            extra["tool_outputs"] = [responses.with_arguments(item, arguments) for item in extra["tool_outputs"]]
    if isinstance(sent["content"], list):
        content = [block for block in _blocks(fitted.get("content")) if part_type(block) != "tool_use"]
        if "tool_outputs" in extra:
            content = [block for block in content if not _is_search(block)]
        shown = [_signed(block) for block in blocks]
        update["content"] = [blocks[shown.index(block)] if block in shown else block for block in content] + call_blocks
    return update
