"""A Claude Code session log: a tree of rows, some of which hold a piece of an Anthropic message."""

from typing import Any

from msgspec import Struct, convert

from recentd.scripts.transcripts.draft import BOOKKEEPING, OFF_BRANCH, OWN_SUMMARIES, Draft, any_row_has, branch

NAME = "Claude Code"

Content = str | list[dict[str, Any]]


class _Message(Struct):
    role: str
    content: Content
    id: str | None = None  # the rows of one reply share it
    model: str | None = None


class _Row(Struct, rename="camel"):
    type: str
    uuid: str = ""
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None  # the link across a compaction
    timestamp: str | None = None
    is_sidechain: bool = False
    is_compact_summary: bool = False
    message: _Message | None = None
    attachment: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.attachment.get("type") == "queued_command":  # typed while the model was working
            self.message = _Message("user", convert(self.attachment.get("prompt"), Content))

    def ids(self, field: str) -> set[str]:
        blocks = _blocks(self.message.content) if self.message else []
        return {str(block[field]) for block in blocks if field in block}


def matches(value: Any) -> bool:
    return any_row_has(value, "uuid", "parentUuid", "isSidechain")


def read(value: Any, draft: Draft) -> None:
    rows = convert(value, list[_Row])
    draft.skip(BOOKKEEPING, sum(not row.message for row in rows))
    if any(row.message and not row.is_sidechain for row in rows):  # else this is a sub-agent's own log
        draft.skip("messages of sub-agents", sum(bool(row.message) for row in rows if row.is_sidechain))
        rows = [row for row in rows if not row.is_sidechain]
    live = _live(rows)
    draft.skip(OFF_BRANCH, sum(bool(row.message) for row in rows) - len(live))

    replies: dict[str | None, list[Any]] = {}
    for row, message in live:
        if row.is_compact_summary and draft.messages:
            draft.skip(OWN_SUMMARIES)
        elif message.model == "<synthetic>":
            draft.skip("notices that no model wrote")
        elif message.id and replies.get(message.id):
            replies[message.id] += _blocks(message.content)
        elif message.role == "assistant":
            replies[message.id] = _blocks(message.content)
            draft.say("assistant", replies[message.id], row.timestamp)
        elif row.ids("tool_use_id"):
            for block in _blocks(message.content):
                draft.add_result_block(block, row.timestamp)
        else:
            replies.clear()  # some proxies give every reply the same id
            draft.say(message.role, message.content, row.timestamp)


def _live(rows: list[_Row]) -> list[tuple[_Row, _Message]]:
    """The messages that lead to the last one. Parallel calls and their results hang beside that path."""
    parents: dict[str, str | None] = {}
    unique, previous = [], None
    for row in rows:
        if row.uuid and row.uuid not in parents:
            parent = row.parent_uuid or row.logical_parent_uuid
            # A compaction or a resumed session may name a row that comes later, or was never written.
            parents[row.uuid] = parent if parent is None or parent in parents else previous
            previous = row.uuid
            unique += [(row, row.message)] if row.message else []
    live = set(branch(parents, unique[-1][0].uuid if unique else None))
    replies = {message.id for row, message in unique if row.uuid in live and message.id}
    live |= {row.uuid for row, message in unique if message.id in replies}
    calls = {call for row, _ in unique if row.uuid in live for call in row.ids("id")}
    calls -= {call for row, _ in unique if row.uuid in live for call in row.ids("tool_use_id")}
    return [(row, message) for row, message in unique if row.uuid in live or row.ids("tool_use_id") & calls]


def _blocks(content: Content) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
