"""The Responses items that change the tools or settings from there on, and what supersedes each."""

from collections.abc import Iterator, Sequence
from typing import Any

from recentd.protocol.messages.reading import Message, as_text, listed, mapped, part_type, without
from recentd.protocol.messages.shape import Effect


def setting_effects(items: Sequence[Message]) -> Iterator[Effect]:
    for item in items:
        match name := part_type(item):
            case "compaction" | "reasoning_deadline":
                yield Effect([name], [item], leads=name == "compaction")
            case "additional_tools":
                yield Effect(_tool_keys(item.get("tools")), [item])
            case "tool_search_output":
                loaded = {"type": "additional_tools", "role": "developer", "tools": item.get("tools")}
                yield Effect(_tool_keys(item.get("tools")), [loaded])
            case "configuration_update":
                settings, tools = without(item, "type", "id", "tools"), mapped(item.get("tools"))
                keys = [f"{name}.{field}" for name, value in settings.items() for field in mapped(value) or [""]]
                keys += [key for change in tools.values() for key in _tool_keys(change)]
                yield Effect([*keys, *tools.keys() & {"replace"}], [item])


def _tool_keys(tools: object) -> list[str]:
    """A definition stays after its tool is removed, since the removal names it."""
    keys = []
    for tool in listed(tools):
        keys.append(f"tool {as_text(_identity(tool))}")
        if not part_type(tool).endswith("reference"):
            keys.append(f"definition {as_text(_identity(tool))}")
    return keys


def _identity(tool: dict[str, Any]) -> list[object]:
    names = [tool.get(field) for field in ("namespace", "server_label", "name")]
    return [*(names if any(names) else [tool]), *map(_identity, listed(tool.get("tools")))]
