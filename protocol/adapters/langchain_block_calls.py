"""Calls of OpenAI's Responses API that LangChain holds only as blocks: patches, MCP approvals and tool searches.

A result is a block of a user's message, perhaps beside text and other results. That is Anthropic's layout, so the
daemon gets both in Anthropic's shape, and pairs them.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from recentd.protocol.adapters.langchain_responses import item_in, items_in, missing_item, with_item
from recentd.protocol.adapters.langchain_settings import setting_name
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.reading import as_text, listed, mapped, part_type, without

_PATCH, _APPROVAL, _SEARCH = "apply_patch_call", "mcp_approval_request", "tool_search_call"
_RESULTS = ("apply_patch_call_output", "mcp_approval_response", "tool_search_output")


def is_call(block: Any) -> bool:
    kind = part_type(item := item_in(block))
    return kind in (_PATCH, _APPROVAL) or (kind == _SEARCH and item.get("execution") == "client")


def calls(reply: BaseMessage) -> list[Message]:
    """Each is named after its type."""
    return [
        {"type": "tool_use", "id": _id(item), "name": item["type"], "input": item.get(_arguments_field(item))}
        for item in filter(is_call, items_in(reply))
    ]


def with_arguments(block: Any, fitted: Message) -> Any:
    """A call's block with the arguments as the daemon changed them."""
    if not is_call(block):
        return block
    item = item_in(block)
    shown = (part for part in listed(fitted["content"]) if part_type(part) == "tool_use")
    arguments = next(part["input"] for part in shown if part["id"] == _id(item))
    if item["type"] == _PATCH and "clipped" in mapped(arguments):  # a note is no operation that the API knows
        whole = item["operation"]
        arguments = whole | {"diff": arguments["clipped"]} if "diff" in whole else whole
    return with_item(block, item | {_arguments_field(item): arguments})


def as_result(block: Any) -> Any:
    item = item_in(block)
    if part_type(item) not in _RESULTS or not (results := read(item).results):
        return block
    # A tool_reference outlasts the window.
    loaded = [{"type": "tool_reference", "tool_name": name}] if (name := setting_name(item)) else None
    return {
        "type": "tool_result", "tool_use_id": results[0].call_id, "content": loaded or results[0].text,
        "is_error": results[0].error, "item": without(item, "output"),
    }  # fmt: skip


def with_results_restored(fitted: Message, kinds: Mapping[str, str]) -> Message:
    """The inverse of `as_result`. `kinds` has the type of each call that `fitted` may answer, by its id."""
    if not kinds or not isinstance(fitted.get("content"), list):
        return fitted
    return fitted | {"content": [_restored(part, kinds) for part in fitted["content"]]}


def _restored(part: Any, kinds: Mapping[str, str]) -> Any:
    if part_type(part) != "tool_result" or (id := part.get("tool_use_id")) not in kinds:
        return part
    item = part.get("item") or missing_item(id, kinds[id])
    return item | {"output": part["content"]} if kinds[id] == _PATCH else item


def _id(call: Message) -> str:
    return as_text(call.get("id" if call["type"] == _APPROVAL else "call_id"))


def _arguments_field(call: Message) -> str:
    return "operation" if call["type"] == _PATCH else "arguments"
