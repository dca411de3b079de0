"""The calls and results of OpenAI's `apply_patch` tool, which LangChain holds only as blocks.

A result is a block of a user's message, perhaps beside text and other results. That is Anthropic's layout, so the
daemon gets both in Anthropic's shape, and pairs them.
"""

from typing import Any

from langchain_core.messages import BaseMessage

from recentd.protocol.adapters.langchain_responses import item_in, items_in, with_item
from recentd.protocol.messages import Message
from recentd.protocol.messages.reading import listed, part_type

_CALL, _RESULT = "apply_patch_call", "apply_patch_call_output"


def is_call(block: Any) -> bool:
    return part_type(item_in(block)) == _CALL


def calls(reply: BaseMessage) -> list[Message]:
    return [
        {"type": "tool_use", "id": item["call_id"], "name": "apply_patch", "input": item.get("operation") or {}}
        for item in items_in(reply)
        if part_type(item) == _CALL
    ]


def with_operation(block: Any, fitted: Message) -> Any:
    """A call's block with the operation as the daemon shortened it."""
    if not is_call(block):
        return block
    item = item_in(block)
    shown = (part for part in listed(fitted["content"]) if part_type(part) == "tool_use")
    operation = next(part["input"] for part in shown if part["id"] == item["call_id"])
    if "clipped" in operation:  # cut down to a note, which is no operation that the API knows
        whole = item["operation"]
        operation = whole | {"diff": operation["clipped"]} if "diff" in whole else whole
    return with_item(block, item | {"operation": operation})


def as_result(block: Any) -> Any:
    if part_type(item := item_in(block)) != _RESULT:
        return block
    return {
        "type": "tool_result", "tool_use_id": item["call_id"], "content": item.get("output") or "",
        "is_error": item.get("status") == "failed",
    }  # fmt: skip


def with_results_restored(fitted: Message, call_ids: set[str]) -> Message:
    """The inverse of `as_result`, for each result that answers one of these calls."""
    if not call_ids or not isinstance(fitted.get("content"), list):
        return fitted
    return fitted | {"content": [_restored(part, call_ids) for part in fitted["content"]]}


def _restored(part: Any, call_ids: set[str]) -> Any:
    if part_type(part) != "tool_result" or part.get("tool_use_id") not in call_ids:
        return part
    status = "failed" if part.get("is_error") else "completed"
    return {"type": _RESULT, "call_id": part["tool_use_id"], "status": status, "output": part["content"]}
