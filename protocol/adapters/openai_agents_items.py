"""Telling whether a model call's input is what a session holds, after the Runner and its filters have been at it."""

from collections.abc import Callable
from typing import Any

from recentd.protocol.messages import Message

# Fields that no model reads. The Runner removes some, such as a reasoning item's id or its own private notes.
_LABELS = ("id", "status", "created_by", "_agents_")


def relabelling(held: list[Message], items: list[Any]) -> Callable[[list[Message]], list[Message]] | None:
    """If `items` start with `held` but for labels, a function that changes a context's labels likewise. Else None."""
    if len(items) < len(held):
        return None
    labels: dict[object, Message] = {}
    for ours, theirs in zip(held, items, strict=False):
        if ours != theirs:
            if _content(ours) != _content(theirs) or not any(_identity(ours)[1:]):
                return None
            labels[_identity(ours)] = {field: value for field, value in theirs.items() if field.startswith(_LABELS)}
    return lambda context: [
        _content(item) | labels[_identity(item)] if labels and _identity(item) in labels else item for item in context
    ]


def _content(item: Message) -> Message:
    return {field: value for field, value in item.items() if not field.startswith(_LABELS)}


def _identity(item: Message) -> tuple[object, ...]:
    return item.get("type"), item.get("id"), item.get("call_id")
