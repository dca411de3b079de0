"""OpenAI's Responses."""

import msgspec
from msgspec import Raw, Struct

from recentd.actors.servers.http.apis.api import Api, Count, Fields, starts_with, value_of
from recentd.actors.servers.http.apis.providers import OPENAI
from recentd.actors.servers.http.errors import Unfittable

_RUN_BY_CLIENT = {"function_call", "custom_tool_call", "computer_call", "local_shell_call", "shell_call"}
_RUN_BY_CLIENT |= {"apply_patch_call"}


class _Item(Struct, gc=False):
    type: str | None = None
    role: str | None = None

    @property
    def is_reference(self) -> bool:
        return self.role is None and self.type in (None, "item_reference")

    @property
    def is_server_call(self) -> bool:
        return self.type is not None and self.type.endswith("_call") and self.type not in _RUN_BY_CLIENT


class _Usage(Struct):
    input_tokens: Count | None = None


class _Reply(Struct):
    response: "_Reply | None" = None  # of an event
    output: list[_Item] | None = None
    usage: _Usage | None = None


class Responses(Api):
    provider = OPENAI
    messages_field = "input"
    fixed_fields = ("instructions", "tools", "text")
    output_limit_fields = ("max_output_tokens",)

    def messages(self, fields: Fields) -> list[Raw]:
        for name in ("previous_response_id", "conversation"):
            if value_of(fields, name, object):
                raise Unfittable(f"with `{name}`, the history is at the provider")
        if "input" in fields and starts_with(fields["input"], b'"'):
            return [Raw(msgspec.json.encode({"role": "user", "content": fields["input"]}))]
        if any(item.is_reference for item in value_of(fields, "input", list[_Item])):
            raise Unfittable("with item references, the history is at the provider")
        return super().messages(fields)

    def input_tokens(self, json: bytes) -> int | None:
        reply = msgspec.json.decode(json, type=_Reply)
        reply = reply.response or reply
        if reply.usage is None or any(item.is_server_call for item in reply.output or ()):
            return None
        return reply.usage.input_tokens
