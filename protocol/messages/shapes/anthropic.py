"""Anthropic messages: calls, results and signed thinking are blocks of `content`."""

# ruff: noqa: RUF012  (Shape declares these tables as class variables)

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from recentd.protocol.messages.reading import (
    Call,
    Extra,
    Message,
    Reading,
    Result,
    as_text,
    listed,
    mapped,
    part_type,
    read_content,
    read_other_fields,
    without,
)
from recentd.protocol.messages.shape import INTERRUPTED, ORPHAN_HEADING, Effect, Part, PartKind, Shape
from recentd.protocol.messages.unfolding import unfolded

_HOSTED_TOOLS = (
    "web_search", "web_fetch", "advisor", "code_execution", "bash_code_execution", "text_editor_code_execution",
    "tool_search", "mcp",
)  # fmt: skip


class Anthropic(Shape):
    part_kinds = {
        "tool_use": "call", "tool_result": "result", "thinking": "thinking", "redacted_thinking": "thinking",
        "server_tool_use": "hosted call", "mcp_tool_use": "hosted call",
        **{f"{tool}_tool_result": "hosted result" for tool in _HOSTED_TOOLS},
        "search_result": "record", "browser_state": "record",
        "container_upload": "fixed", "fallback": "fixed", "mcp_tool_listing": "fixed",
        "tool_addition": "setting", "tool_removal": "setting", "tool_reference": "setting", "compaction": "setting",
    }  # fmt: skip
    fields = ("output_config", "clear_at")
    results_in_user_message = True
    field_kinds = {"input": "arguments"}

    def read_field(self, field: str, value: Any, reading: Reading) -> bool:
        reading.lasts |= field == "output_config"
        reading.transient |= value == "next_user_message"
        return False

    def read_part(self, part: Part, reading: Reading) -> bool:
        kind = self.part_kinds[part["type"]]
        if kind == "call" and reading.role == "assistant":
            call = Call(as_text(part.get("id")), as_text(part.get("name")), as_text(part.get("input")), self)
            reading.calls.append(call)
            read_other_fields(part, ("type", "id", "name", "input"), reading)
            if program := _program(part):
                reading.link("names", self, program)
                reading.link("programmatic", self, call.id)
        elif kind == "result" and reading.role == "user":
            self._read_result(part, reading)
        elif kind == "thinking":
            reading.signed = True
            reading.opaque += len(as_text(part.get("signature"))) + len(as_text(part.get("data")))
            reading.unread.append(as_text(part.get("thinking")))
            read_other_fields(part, ("type", "thinking", "signature", "data"), reading)
        else:
            reading.lasts |= kind == "setting" or bool(_loaded_tools(part))
            if reading.role == "assistant" and (id := _hosted_id(part, kind)):
                reading.link("starts" if kind == "hosted call" else "ends", self, id)
            return False
        return True

    def _read_result(self, part: Part, reading: Reading) -> None:
        id, status, text = (
            as_text(part.get("tool_use_id")),
            part.get("status"),
            read_content(part.get("content"), reading),
        )
        reading.results.append(Result(id, text, self, part.get("is_error") is True or status == "failed"))
        if status == "running":
            reading.link("pending", self, id)
        if reading.extras and _loaded_tools(part):
            reading.lasts = True
        flag = ("is_error",) if isinstance(part.get("is_error"), bool) else ()
        read_other_fields(part, ("type", "content", "tool_use_id", *flag), reading)

    def missing_result(self, call: Call) -> Part:
        return {"type": "tool_result", "tool_use_id": call.id, "content": INTERRUPTED, "is_error": True}

    def orphan_result(self, result: Part, text: str, reading: Reading) -> list[str | Part]:
        """The result's own media are valid in a user message, so they stay."""
        alone = Reading("user")
        self.read_part(result, alone)
        return [self.user_text(text), *(media.part for media in alone.media)]

    def mended(self, messages: Sequence[Message], lost: Collection[str]) -> dict[int, list[Message]]:
        replacements = {}
        for at, message in enumerate(messages):
            if message.get("role") == "assistant" and isinstance(content := message.get("content"), list):
                parts = [self._mended_part(part, lost) if isinstance(part, dict) else part for part in content]
                if parts != content:
                    replacements[at] = [message | {"content": parts}]
        return replacements

    def _mended_part(self, part: Part, lost: Collection[str]) -> Part:
        kind = self.kind_of(part)
        if _hosted_id(part, kind) not in lost:
            return without(part, "caller") if _program(part) in lost else part
        if kind == "hosted call":
            return self.user_text(f"{as_text(part.get('name'))}({as_text(part.get('input'))}) {INTERRUPTED}")
        results = unfolded(Reading("assistant", extras=[Extra(part)])).results
        return self.user_text("\n".join([ORPHAN_HEADING, *(result.text for result in results)]))

    def effects(self, messages: Sequence[Message]) -> Iterator[Effect]:
        calls: dict[str, Part] = {}
        for message in messages:
            for field, value in mapped(message.get("output_config")).items():
                yield Effect([f"output {field}"], [{"role": "system", "content": [], "output_config": {field: value}}])
            for part in listed(message.get("content")):
                kind = self.kind_of(part)
                if kind in ("call", "hosted call"):
                    calls[as_text(part.get("id"))] = without(part, "caller")
                elif kind == "setting":
                    yield from _tool_changes([part, *listed(part.get("tool_changes"))])
                elif (tools := _loaded_tools(part)) and (call := calls.get(as_text(part.get("tool_use_id")))):
                    # Only a search's result can load a tool without a beta header, so the search stays with it.
                    result = {"role": "user", "content": [without(part, "status") | {"content": tools}]}
                    search = [_turn([call]), result] if kind == "result" else [_turn([call, part])]
                    yield Effect([f"loaded {tool.get('tool_name')}" for tool in tools], search)

    def joined(self, messages: list[Message]) -> list[Message]:
        """One system message, which must come after a user's turn and before the model's."""
        system: Message = {}
        searches, hosted = [], []
        for message in messages:
            if message["role"] == "system":
                system["content"] = system.get("content", []) + message["content"]
                system["output_config"] = system.get("output_config", {}) | message.get("output_config", {})
            elif len(message["content"]) > 1:
                hosted += message["content"]
            else:
                searches.append(message)
        changes = {"role": "system"} | {field: value for field, value in system.items() if value}
        return searches + [changes] * bool(system) + [_turn(hosted)] * bool(hosted)


def _turn(parts: list[Part]) -> Message:
    return {"role": "assistant", "content": parts}


def _program(part: Part) -> str:
    """The id of the hosted call whose code made this one, if any."""
    return as_text(mapped(part["caller"]).get("tool_id")) if "caller" in part else ""


def _hosted_id(part: Part, kind: PartKind | None) -> str:
    if kind not in ("hosted call", "hosted result"):
        return ""
    return as_text(part.get("id" if kind == "hosted call" else "tool_use_id"))


def _loaded_tools(result: Part) -> list[Part]:
    content = result.get("content")
    parts = listed(content.get("tool_references") if isinstance(content, dict) else content)
    return [part for part in parts if part_type(part) == "tool_reference"]


def _tool_changes(parts: Sequence[Part]) -> Iterator[Effect]:
    """A definition stays after its tool is removed, since the removal names it."""
    for part in parts:
        if part_type(part) in ("tool_addition", "tool_removal"):
            tool = mapped(part.get("tool"))
            named = mapped(tool.get("definition")) or tool
            name = as_text([named.get("server_name") or named.get("mcp_server_name"), named.get("name")])
            keys = [f"tool {name}", *([f"definition {name}"] if "definition" in tool else [])]
            yield Effect(keys, [{"role": "system", "content": [part]}])
