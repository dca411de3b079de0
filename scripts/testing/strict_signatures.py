"""How the fake model binds its thinking to a conversation, so that any later request can be checked alone."""

import hashlib
from collections.abc import Iterator
from typing import Any, Self

import msgspec

AFTER_REASONING = "_after_"  # in the id of a Responses item, before the id of the reasoning that it needs

_BILLING_BLOCK = "x-anthropic-billing-header:"  # changes with every request, and no model reads it
_to_json = msgspec.json.Encoder(order="sorted").encode


class Prefix:
    """A hash of an Anthropic request up to some block. Cache marks, and text written as a string, change nothing."""

    def __init__(self, request: dict[str, Any]) -> None:
        system = [
            block for block in _blocks(request.get("system")) if not str(block.get("text")).startswith(_BILLING_BLOCK)
        ]
        self._hash = hashlib.sha256(_to_json([system, _blocks(request.get("tools"))]))

    @classmethod
    def of_request(cls, request: dict[str, Any]) -> Self:
        prefix = cls(request)
        for _, role, block in _all_blocks(request):
            prefix.add(role, block)
        return prefix

    def add(self, role: object, block: dict[str, Any]) -> None:
        self._hash.update(_to_json([role, block]))

    def signature(self, thinking: object) -> str:
        return hashlib.sha256(self._hash.digest() + _to_json(thinking)).hexdigest()


def first_unbound_thinking(request: dict[str, Any]) -> int | None:
    """The index of the first message with thinking that was changed, or that was signed after another prefix."""
    prefix = Prefix(request)
    for index, role, block in _all_blocks(request):
        if block.get("type") == "thinking" and block.get("signature") != prefix.signature(block.get("thinking")):
            return index
        prefix.add(role, block)
    return None


def _all_blocks(request: dict[str, Any]) -> Iterator[tuple[int, object, dict[str, Any]]]:
    for index, message in enumerate(request.get("messages", ())):
        for block in _blocks(message.get("content")):
            yield index, message.get("role"), block


def _blocks(content: object) -> list[dict[str, Any]]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [
        {
            field: _blocks(value) if field == "content" and block.get("type") == "tool_result" else value
            for field, value in block.items()
            if value and field != "cache_control"
        }
        for block in (content if isinstance(content, list) else ())
        if isinstance(block, dict)
    ]
