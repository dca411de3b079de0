"""An object that holds messages as a provider takes them: the body of a request, or a line of an export."""

from typing import Any

from recentd.protocol.messages import Message
from recentd.scripts.transcripts.draft import any_row_has, has

_SYSTEM_FIELDS = ("system", "system_prompt", "instructions", "systemInstruction", "system_instruction")
_LEFT_OUT = {
    "tools": "tool definitions",
    "toolConfig": "tool definitions",
    "previous_response_id": "earlier turns that only the provider holds",
    "cachedContent": "earlier turns that only the provider holds",
}


def messages_field(value: object) -> str | None:
    """Where the object has its messages, if it is such an object."""
    if not isinstance(value, dict) or "role" in value:
        return None
    if "messages" in value:
        return "messages"
    # Training sets have these names too, and keep the answer elsewhere.
    if value.keys() & {"type", "output", "completion", "response", "chosen", "answer"}:
        return None
    for field in ("input", "contents", "prompt"):
        held = value.get(field)
        if any(any_row_has(held, key) for key in ("role", "parts", "type")):
            return field
        if isinstance(held, str) and "model" in value:
            return field
    return None


def messages_in(body: dict[str, Any], field: str) -> Any:
    held = body[field]
    if field == "messages" or not isinstance(held, str):
        return held
    return [{"role": "user", "parts": [{"text": held}]} if field == "contents" else {"role": "user", "content": held}]


def system_in(body: dict[str, Any]) -> Message | None:
    """The system prompt that stands beside the messages. Gemini's SDKs put it in `config`."""
    fields = body["config"] | body if isinstance(body.get("config"), dict) else body
    system: Any = next(filter(None, map(fields.get, _SYSTEM_FIELDS)), None)
    if has(system, "parts"):
        parts = system["parts"] if isinstance(system["parts"], list) else [system["parts"]]
        system = [{"type": "text"} | part if has(part, "text") else part for part in parts]
    elif has(system, "content"):
        system = system["content"]
    return {"role": "system", "content": system} if system else None


def left_out(body: dict[str, Any]) -> dict[str, int]:
    return {what: 1 for field, what in _LEFT_OUT.items() if body.get(field)}
