"""Items of OpenAI's Responses API that change the tools or settings from there on, which LangChain holds as blocks.

The daemon carries on the changes of tools that are blocks in Anthropic's shape. So it gets each item inside one, under
a name that stands for what the item sets.
"""

from hashlib import sha256
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from recentd.protocol.adapters.langchain_responses import item_in
from recentd.protocol.messages import Message
from recentd.protocol.messages.reading import as_text, listed, mapped, part_type
from recentd.protocol.messages.shape import Effect
from recentd.protocol.messages.shapes.openai_settings import setting_effects

# LangChain sends each item only from one kind of message. The others are the model's own.
_HOLDERS: dict[str, type[BaseMessage]] = {"configuration_update": HumanMessage, "additional_tools": SystemMessage}


def as_setting(block: Any) -> Any:
    if part_type(item := item_in(block)) in ("tool_addition", "tool_removal"):
        return item
    name = setting_name(block)
    return {"type": "tool_addition", "tool": {"name": name}, "block": block} if name else block


def setting_name(block: Any) -> str:
    """The same for blocks that set the same things, so that the newest stays. Empty for a block that sets nothing."""
    keys = sorted(key for effect in _effects(block) for key in effect.keys)
    return sha256(as_text(keys).encode()).hexdigest()[:16] if keys else ""


def with_settings_restored(fitted: Message) -> Message:
    """The inverse of `as_setting`."""
    if not isinstance(fitted.get("content"), list):
        return fitted
    return fitted | {"content": [part["block"] if _is_setting(part) else part for part in fitted["content"]]}


def carried_effects(own: Message) -> list[Effect] | None:
    """What one of the daemon's own messages carries on. None if it has another purpose."""
    match own["role"], listed(own.get("content")):
        case "system", parts if any(map(_is_setting, parts)):
            return [effect for part in parts for effect in _effects(part.get("block"))]
        case "assistant", [{"type": "tool_use", "name": "tool_search_call"}]:
            return []  # the tools that it loaded need no call
        case "user", [{"type": "tool_result", "content": [{"type": "tool_reference"}], "item": item}]:
            return _effects(item)
    return None


def holders(effect: Effect) -> list[BaseMessage]:
    return [_HOLDERS.get(item["type"], AIMessage)(content=[item]) for item in effect.messages]


def _is_setting(part: Any) -> bool:
    return part_type(part) == "tool_addition" and "block" in part


def _effects(block: Any) -> list[Effect]:
    item = item_in(block)
    if part_type(item) == "server_tool_result" and mapped(item.get("extras")).get("name") == "tool_search":
        item = {"type": "tool_search_output", "tools": mapped(item.get("output")).get("tools")}
    if part_type(item) == "compaction" and "content" in item:  # Anthropic's, which the memo replaces
        return []
    return list(setting_effects([item]))
