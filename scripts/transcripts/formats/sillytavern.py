"""A SillyTavern chat: a header, then one row a message."""

import contextlib
import re
from datetime import datetime
from typing import Any

from msgspec import Struct, convert

from recentd.scripts.transcripts.draft import FILES, Draft, Time, any_row_has, has

NAME = "SillyTavern"

# Beside ISO 8601 and Unix time. They are matched without their spaces, which vary.
_DATES = ("%B%d,%Y%I:%M%p", "%Y-%m-%d@%Hh%Mm%Ss", "%Y-%m-%d@%Hh%Mm%Ss%fms")


class _Row(Struct):
    mes: str
    name: str = ""
    is_user: bool = False
    is_system: bool | str | None = False  # hidden from the model
    send_date: Time = None
    swipes: list[Any] | None = None  # every reply that was tried; `mes` is the chosen one
    extra: dict[str, Any] | None = None


def matches(value: Any) -> bool:
    return any_row_has(value, "mes", "is_user") or any_row_has(value, "chat_metadata")


def read(value: Any, draft: Draft) -> None:
    for row in convert(value if has(value[0], "mes") else value[1:], list[_Row]):
        extra, time = row.extra or {}, _time(row.send_date)
        draft.skip("swipes that were not chosen", len((row.swipes or [])[1:]))
        draft.skip(FILES, sum(bool(extra.get(key)) for key in ("image", "media", "file", "files")))
        if row.is_system:
            draft.skip("messages hidden from the model")
        elif extra.get("type") == "narrator":
            draft.say("system", row.mes, time)
        else:
            name = {"name": re.sub(r"[\s<|\\/>]", "_", row.name)} if row.name else {}  # as OpenAI allows
            draft.say("user" if row.is_user else "assistant", row.mes, time, **name)


def _time(date: Time) -> Time:
    if isinstance(date, str):
        if date.isdecimal():
            return float(date)
        for pattern in _DATES:
            with contextlib.suppress(ValueError):
                return datetime.strptime(date.replace(" ", ""), pattern).isoformat(timespec="seconds")
    return date
