"""A conversation's policy: its keys, presets and what counts as nonsense."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from recentd.protocol.errors import BadRequest
from recentd.protocol.limits import MAX_INSTRUCTION_CHARS, MAX_NAME_CHARS

MIN_BUDGET = 128
MAX_BUDGET = 10_000_000

Share = Annotated[float, Meta(gt=0, le=1)]


class Policy(Struct, frozen=True, kw_only=True):
    preset: str | None = None
    budget: Annotated[int, Meta(ge=MIN_BUDGET, le=MAX_BUDGET)] = 32_000
    soft: Share = 0.6
    urgent: Share = 0.8
    target: Share = 0.4
    wait: Annotated[float, Meta(ge=0, le=3600)] = 10.0
    blocking: bool = False
    auto: bool = True
    summary_tokens: Annotated[int, Meta(ge=16)] | None = None  # None: an eighth of the room
    keep_first_user: bool = True
    max_messages: Annotated[int, Meta(ge=2, le=MAX_BUDGET)] | None = None
    keep_messages: Annotated[int, Meta(ge=1, le=MAX_BUDGET)] | None = None
    idle: Annotated[float, Meta(gt=0, le=86_400)] | None = None  # quiet seconds before maintenance
    instructions: Annotated[str, Meta(max_length=MAX_INSTRUCTION_CHARS)] = ""
    overhead: Annotated[int, Meta(ge=0, le=MAX_BUDGET)] = 0
    token_scale: Annotated[float, Meta(ge=0.25, le=8)] = 1.0
    owner: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_CHARS)] | None = None

    def __post_init__(self) -> None:
        if not self.target < self.soft <= self.urgent:
            raise ValueError(f"target < soft <= urgent must hold, not {self.target}, {self.soft}, {self.urgent}")
        if self.summary_tokens and self.summary_tokens > self.budget // 2:
            raise ValueError(f"summary_tokens ({self.summary_tokens}) is over half of the budget ({self.budget})")
        if self.max_messages and self.keep_messages and self.keep_messages >= self.max_messages:
            raise ValueError("keep_messages must be below max_messages")


PRESETS: dict[str, dict[str, Any]] = {
    "review": {
        "blocking": True,
        "wait": 120.0,
        "instructions": (
            "Use these sections: Findings (with file and line), Tool conclusions, Finished tasks, Pending tasks, "
            "Current focus."
        ),
    },
    "companion": {
        "budget": 60_000,
        "max_messages": 20,
        "keep_messages": 9,
        "summary_tokens": 1_000,
        "keep_first_user": False,
        "idle": 10.0,
    },
}


def changed_choices(choices: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that a conversation has set, after `changes`. Null returns a key to its preset or default."""
    for key in changes:
        if key not in Policy.__struct_fields__:
            near = get_close_matches(key[:40], Policy.__struct_fields__, n=1)
            raise BadRequest(f"unknown policy key {key[:40]!r}" + (f"; did you mean {near[0]!r}?" if near else ""))
    preset = _preset(changes.get("preset"))
    kept = {key: value for key, value in choices.items() if key not in preset}
    return {key: value for key, value in {**kept, **changes}.items() if value is not None}


def resolve_policy(default: Policy, choices: Mapping[str, Any]) -> Policy:
    """The daemon's default, then the preset, then the conversation's own keys."""
    if not choices:
        return default
    try:
        return msgspec.convert(msgspec.structs.asdict(default) | _preset(choices.get("preset")) | dict(choices), Policy)
    except msgspec.ValidationError as error:
        raise BadRequest(f"bad policy: {error}") from None


def _preset(name: object) -> dict[str, Any]:
    if name is None:
        return {}
    if not isinstance(name, str) or name not in PRESETS:
        raise BadRequest(f"unknown preset; the presets are {', '.join(PRESETS)}")
    return PRESETS[name]
