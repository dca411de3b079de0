"""The calls and results of OpenAI's Responses API that LangChain does not hold as ordinary ones.

A computer call is only a block, and its result is a screenshot. A custom tool's call is a block beside its entry in
`tool_calls`, and its result is a block too. The API refuses a result of another kind than its call.
"""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from recentd.protocol.messages import Call, Message
from recentd.protocol.messages.reading import as_text, part_type
from recentd.protocol.messages.shapes.openai_responses import Responses

_COMPUTER, _CUSTOM = "computer_call", "custom_tool_call"
_ACTIONS = ("action", "actions")
_LOOK = {"type": "screenshot"}
_RESPONSES = Responses()


def is_call(block: Any) -> bool:
    item = item_in(block)
    return part_type(item) in (_COMPUTER, _CUSTOM, "function_call") and "call_id" in item


def call_kinds(reply: BaseMessage) -> dict[str, str]:
    """The kind of each call that takes no ordinary result, by its id."""
    return {item["call_id"]: item["type"] for item in items_in(reply) if part_type(item) in (_COMPUTER, _CUSTOM)}


def computer_calls(reply: BaseMessage) -> list[Message]:
    """As chat calls, so that the daemon pairs them with their results."""
    return [
        {"id": item["call_id"], "type": "function", "function": {"name": "computer", "arguments": _actions(item)}}
        for item in items_in(reply)
        if part_type(item) == _COMPUTER
    ]


def with_arguments(block: Any, arguments: Mapping[str, str]) -> Any:
    """A call's block with the chat call's changed arguments. It keeps its id, which reasoning before it needs."""
    if not is_call(block):
        return block
    item = item_in(block)
    text = arguments[item["call_id"]]
    if item["type"] == _COMPUTER:
        # Arguments that were cut down to a note are no action that the API knows.
        cut = {"action": _LOOK, "actions": [_LOOK]} | json.loads(text)
        change = {field: cut[field] for field in _ACTIONS if field in item}
    elif item["type"] == _CUSTOM:
        change = {"input": json.loads(text).get("__arg1", text)}
    else:
        change = {"arguments": text}
    return with_item(block, item | change)


def result_content(result: BaseMessage) -> Any:
    """A result's content, with a screenshot as an image and a custom tool's output as text."""
    for item in items_in(result):
        if part_type(item) == f"{_CUSTOM}_output":
            return item.get("output") or ""
        if part_type(item) == f"{_COMPUTER}_output":
            return [item["output"]]
    if result.additional_kwargs.get("type") != f"{_COMPUTER}_output":
        return result.content
    if isinstance(result.content, str):
        return [{"type": "input_image", "image_url": result.content}]
    return [block for block in result.content if part_type(block) == "input_image"][:1]  # all that LangChain sends


def with_result_content(result: ToolMessage, content: Any) -> Any:
    """The inverse of `result_content`, for content that the daemon has changed."""
    if content == result_content(result):
        return result.content
    kinds = [result.additional_kwargs.get("type"), *map(part_type, items_in(result))]
    if f"{_COMPUTER}_output" in kinds:  # a screenshot cannot be cut, only left out
        blank = missing_item(result.tool_call_id, _COMPUTER)["output"]
        outputs = [item for item in items_in(result) if part_type(item) == f"{_COMPUTER}_output"]
        return [_wrapped(item | {"output": blank}) for item in outputs] or blank["image_url"]
    if f"{_CUSTOM}_output" in kinds:
        return [_wrapped(missing_item(result.tool_call_id, _CUSTOM) | {"output": content})]
    return content


def missing_result(stand_in: Message, kind: str) -> ToolMessage:
    call_id = stand_in["tool_call_id"]
    return ToolMessage([_wrapped(missing_item(call_id, kind))], tool_call_id=call_id)


def missing_item(call_id: str, kind: str) -> Message:
    return _RESPONSES.missing_result(Call(call_id, "", "", _RESPONSES, kind))


def _actions(item: Message) -> str:
    return as_text({field: item[field] for field in _ACTIONS if field in item})


def items_in(message: BaseMessage) -> list[Any]:
    """Its blocks, and the items that the output version `v0` keeps apart from them."""
    blocks = message.content if isinstance(message.content, list) else []
    return [*map(item_in, blocks), *message.additional_kwargs.get("tool_outputs", ())]


def item_in(block: Any) -> Any:
    return block["value"] if part_type(block) == "non_standard" else block


def with_item(block: Any, item: Message) -> Any:
    return block | {"value": item} if part_type(block) == "non_standard" else item


def _wrapped(item: Message) -> Message:
    return {"type": "non_standard", "value": item}
