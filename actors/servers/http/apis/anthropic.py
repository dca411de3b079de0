"""Anthropic's messages."""

import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from recentd.actors.servers.http.apis.api import Api, Count
from recentd.actors.servers.http.apis.providers import ANTHROPIC
from recentd.protocol.errors import BadRequest
from recentd.protocol.messages import read
from recentd.protocol.messages.editing import without_thinking

_RUN_BY_SERVER = ("server_tool_use", "mcp_tool_use", "compaction")


class _Block(Struct):
    type: str = ""


class _Usage(Struct):
    input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    server_tool_use: dict[str, object] | None = None
    iterations: list[Raw] | None = None


class _Reply(Struct):
    type: str = ""
    message: "_Reply | None" = None  # of `message_start`
    content: list[_Block] | None = None
    usage: _Usage | None = None


class Messages(Api):
    provider = ANTHROPIC
    fixed_fields = ("system", "tools", "output_config", "output_format")
    output_limit_fields = ("max_tokens",)

    def input_tokens(self, json: bytes) -> int | None:
        reply = msgspec.json.decode(json, type=_Reply)
        reply = reply.message or reply
        if reply.type == "message_delta" or (usage := reply.usage) is None:  # that event has the running sum
            return None
        if any((usage.server_tool_use or {}).values()) or len(usage.iterations or ()) > 1:
            return None
        if any(block.type in _RUN_BY_SERVER for block in reply.content or ()):
            return None
        return sum(filter(None, (usage.input_tokens, usage.cache_creation_input_tokens, usage.cache_read_input_tokens)))


def without_thinking_blocks(messages: Sequence[Raw]) -> list[Raw]:
    unsigned = list(messages)
    for at, json in enumerate(messages):
        # The provider may read what we cannot.
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError, BadRequest):
            if read(message := msgspec.json.decode(json, type=dict[str, Any])).signed:
                unsigned[at] = Raw(msgspec.json.encode(without_thinking(message)))
    return unsigned
