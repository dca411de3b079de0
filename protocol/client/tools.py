"""Two tools that let a model search its own past and read a clipped message in full."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from recentd.protocol.errors import BadRequest, NotFound
from recentd.protocol.messages import read
from recentd.protocol.messages.text import plain_text, speaker
from recentd.protocol.snippet import snippet

if TYPE_CHECKING:
    from recentd.protocol.client.conversation import AsyncConversation

SEARCH, READ = "search_history", "read_message"
_DESCRIPTIONS = {
    SEARCH: (
        "Search the whole of this conversation, including what has been summarised or is no longer shown. "
        "Returns excerpts of the best matches, each with its seq. Earlier conversations may match too."
    ),
    READ: (
        "Read one message of this conversation in full, by its seq: a search match, or a message that is shown "
        "clipped or masked. A long message comes in pages."
    ),
}
_PARAMETERS: dict[str, dict[str, Any]] = {
    SEARCH: {"query": {"type": "string", "description": "Plain keywords, names or identifiers."}},
    READ: {
        "seq": {"type": "integer", "description": "The message's number."},
        "offset": {"type": "integer", "description": "0 for the first page; each page names the next offset."},
    },
}
HISTORY_TOOL_NAMES = frozenset(_DESCRIPTIONS)

_HITS = 5
_PAGE_BYTES = (200, 32_000)  # least and most
_MATCHES = "Matches, best first:"


class _Search(Struct):
    query: str


class _Read(Struct):
    seq: Annotated[int, Meta(ge=1, le=2**31 - 1)]
    offset: Annotated[int, Meta(ge=0)] = 0


def history_tools(api: Literal["chat", "responses", "anthropic"] = "chat") -> list[Any]:
    """The definitions, in the form that OpenAI's Chat Completions or Responses or Anthropic's Messages takes."""
    if api not in ("chat", "responses", "anthropic"):
        raise ValueError(f"api must be 'chat', 'responses' or 'anthropic', not {api!r}")
    tools = []
    for name, properties in copy.deepcopy(_PARAMETERS).items():
        schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
        tool = {"name": name, "description": _DESCRIPTIONS[name]}
        forms: dict[str, object] = {
            "chat": {"type": "function", "function": {**tool, "parameters": schema}},
            "responses": {"type": "function", **tool, "parameters": schema, "strict": True},
            "anthropic": {**tool, "input_schema": schema},
        }
        tools.append(forms[api])
    return tools


async def run_tool(chat: "AsyncConversation", name: str, arguments: str | Mapping[str, object]) -> str:
    try:
        given = msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments
        if name == SEARCH:
            return await _search(chat, msgspec.convert(given, _Search).query)
        if name == READ:
            return await _read(chat, msgspec.convert(given, _Read, strict=False))
    except (msgspec.DecodeError, UnicodeError, BadRequest, NotFound) as error:
        return f"Error: {error}"  # the model's mistake, which it can correct
    return f"Error: there is no tool named {name!r}"


async def _search(chat: "AsyncConversation", query: str) -> str:
    # A search holds its own query, and so would always be its own best match.
    hits = await chat.search(query, limit=4 * _HITS, with_owner=True)
    hits = [hit for hit in hits if f"{SEARCH}(" not in hit.text and not hit.text.startswith(_MATCHES)][:_HITS]
    if not hits:
        return "No message matches."
    share = await _page_bytes(chat) // len(hits)
    words = sorted(query.lower().split(), key=len, reverse=True)
    lines = [_MATCHES]
    for hit in hits:
        # A model never names a conversation, so it cannot ask for another owner's.
        place = f"seq {hit.seq}" if hit.conversation in ("", chat.name) else "an earlier conversation"
        lines.append(f"[{place}, {hit.time}] {snippet(hit.text, words, share, '…', in_bytes=True)}")
    return "\n\n".join(lines)


async def _read(chat: "AsyncConversation", request: _Read) -> str:
    page = await chat.history(after=request.seq - 1, limit=1)
    if not page.entries:
        raise NotFound(f"there is no message {request.seq}")
    reading = read(page.entries[0].message)
    text = plain_text(reading)
    if request.offset > len(text):
        raise BadRequest(f"message {request.seq} has only {len(text)} characters")
    shown = _within(text, request.offset, await _page_bytes(chat))
    end = request.offset + len(shown)
    rest = f"\n[{len(text) - end} more characters: continue with offset {end}]" if end < len(text) else ""
    return f"[seq {request.seq}, {page.entries[0].time}, {speaker(reading)}]\n{shown}{rest}"


async def _page_bytes(chat: "AsyncConversation") -> int:
    """A size that will not be clipped again. A token is at least a byte, so this is at most half of the room."""
    least, most = _PAGE_BYTES
    return max(least, min(most, (await chat.status()).room // 2))


def _within(text: str, start: int, most_bytes: int) -> str:
    return text[start : start + most_bytes].encode()[:most_bytes].decode(errors="ignore")
