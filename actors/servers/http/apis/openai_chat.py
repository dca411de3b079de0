"""OpenAI's chat completions. A stream has usage only if the client asked for it."""

import msgspec
from msgspec import Struct

from recentd.actors.servers.http.apis.api import Api, Count
from recentd.actors.servers.http.apis.providers import OPENAI


class _Usage(Struct):
    prompt_tokens: Count | None = None
    server_tool_use: dict[str, object] | None = None  # from servers that translate to another API


class _Reply(Struct):
    usage: _Usage | None = None


class ChatCompletions(Api):
    provider = OPENAI
    fixed_fields = ("tools", "functions", "response_format")
    output_limit_fields = ("max_completion_tokens", "max_tokens")

    def input_tokens(self, json: bytes) -> int | None:
        usage = msgspec.json.decode(json, type=_Reply).usage
        return None if usage is None or any((usage.server_tool_use or {}).values()) else usage.prompt_tokens
