"""A Codex rollout: Responses items among bookkeeping rows. In the older form they follow a header, unwrapped."""

from typing import Any

from msgspec import Struct, convert

from recentd.scripts.transcripts.draft import BOOKKEEPING, OFF_BRANCH, OWN_SUMMARIES, Draft, any_row_has, has

NAME = "Codex"

_PRIVATE_FIELDS = ("internal_chat_message_metadata_passthrough", "metadata")
_PRIVATE_ITEMS = ("ghost_snapshot",)


class _Row(Struct):
    type: str
    payload: dict[str, Any] = {}
    timestamp: str | None = None


def matches(value: Any) -> bool:
    if _is_older_form(value):
        return True
    return any_row_has(value, "payload") and any(
        has(row, "type", "payload") and row["type"] in ("session_meta", "response_item") for row in value
    )


def _is_older_form(value: Any) -> bool:
    header: Any = value[0] if isinstance(value, list) and value else None
    return has(header, "id", "timestamp") and header.keys() <= {"id", "timestamp", "instructions", "git"}


def read(value: Any, draft: Draft) -> None:
    if _is_older_form(value):
        header, *rest = convert(value, list[dict[str, Any]])
        wrapped = [{"type": "response_item" if "type" in row else "state", "payload": row} for row in rest]
        value = [row | {"timestamp": header["timestamp"]} for row in wrapped]
    items: list[_Row] = []
    turns: list[int] = []  # where in `items` each of the user's turns begins
    for row in convert(value, list[_Row]):
        kind = row.payload.get("type")
        if row.type == "response_item" and kind not in _PRIVATE_ITEMS:
            turns += [len(items)] if _is_request(row.payload) else []
            items.append(row)
        elif kind == "thread_rolled_back":
            kept = max(0, len(turns) - convert(row.payload.get("num_turns"), int))
            end = turns[kept] if kept < len(turns) else len(items)
            draft.skip(OFF_BRANCH, len(items) - end)
            del items[end:], turns[kept:]
        elif row.type == "session_meta" and not draft.messages and has(row.payload.get("base_instructions"), "text"):
            draft.say("system", convert(row.payload["base_instructions"]["text"], str), row.timestamp)
        else:
            draft.skip(OWN_SUMMARIES if row.type == "compacted" else BOOKKEEPING)
    for row in items:
        draft.add({field: part for field, part in row.payload.items() if field not in _PRIVATE_FIELDS}, row.timestamp)


def _is_request(item: dict[str, Any]) -> bool:
    """Codex also speaks as the user, to give the model its surroundings. Those messages begin no turn."""
    if item.get("role") != "user":
        return False
    parts = item.get("content")
    text = parts[0].get("text") if isinstance(parts, list) and any_row_has(parts[:1], "text") else ""
    own = ("<environment_context>", "<user_instructions>", "<turn_aborted>", "<skill>", "# AGENTS.md instructions")
    return not str(text).startswith(own)
