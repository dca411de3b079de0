"""The array that pydantic-ai's `all_messages_json` writes."""

from typing import Any

from recentd.protocol.adapters.pydantic_ai_fields import SPOKEN_PARTS, chat_messages
from recentd.protocol.errors import BadRequest
from recentd.scripts.transcripts.draft import BOOKKEEPING, Draft, any_row_has, has

NAME = "pydantic-ai"


def matches(value: Any) -> bool:
    return isinstance(value, list) and any_row_has(value[:1], "kind", "parts") and not has(value[0], "role")


def read(value: Any, draft: Draft) -> None:
    # Each request repeats the instructions, and the model is given only the newest.
    instructions = [row["instructions"] for row in value if has(row, "instructions") and row["instructions"]]
    if instructions:
        draft.say("system", instructions[-1])
        draft.skip("earlier instructions", len(set(map(str, instructions))) - 1)
    for index, row in enumerate(value):
        try:
            _add(row, draft)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise BadRequest(f"the message at index {index} is malformed ({error!r})") from None


def _add(row: dict[str, Any], draft: Draft) -> None:
    sources = [row]
    if row["kind"] != "response":
        sources = [part for part in row["parts"] if part["part_kind"] in SPOKEN_PARTS]
        draft.skip(BOOKKEEPING, len(row["parts"]) - len(sources))
    for message, source in zip(chat_messages(row), sources, strict=False):
        draft.add(message, source.get("timestamp"))
