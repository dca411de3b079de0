"""Estimating what a request holds beside its messages: tool schemas, an output schema, instructions."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

# Pieces that are seldom more than one token. The tokenizer is the daemon's, and providers do not say how they
# render a schema, so the count can only be an estimate; it errs high.
_PIECE = re.compile(r"[A-Z]?[a-z]{1,6}|[0-9]{1,3}|[!-/:-@\[-`{-~]{1,2}|[\u0370-\u06ff]{1,2}|[^ ]")


def overhead(parts: Iterable[object], policy: Mapping[str, Any]) -> int:
    """The `overhead` to configure: the caller's own, and that of `parts`, which are texts or JSON values."""
    texts = (part if isinstance(part, str) else json.dumps(part, ensure_ascii=False, default=str) for part in parts)
    tokens = sum(len(_PIECE.findall(text)) for text in texts)
    total: int = (policy.get("overhead") or 0) + math.ceil(tokens * (policy.get("token_scale") or 1))
    return total


def function_schema(name: str, description: str | None, parameters: object) -> dict[str, object]:
    return {"type": "function", "name": name, "description": description, "parameters": parameters}
