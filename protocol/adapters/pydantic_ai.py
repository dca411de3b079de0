"""A pydantic-ai capability that fits every model request."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from pydantic_ai import AgentRunResult, FunctionToolset, RunContext, Tool
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters

from recentd.protocol import AsyncClient, AsyncConversation, history_tools
from recentd.protocol.adapters.overhead import function_schema, overhead
from recentd.protocol.adapters.pydantic_ai_messages import PydanticTranslation
from recentd.protocol.adapters.translation import report_usage


class RecentdCapability(AbstractCapability[Any]):
    """Gives the model a fitted context before each request. The run's own history keeps every message.

    A run's conversation is `prefix + conversation_id`. `policy` takes the keys of `configure`, such as `budget`.
    With `tools`, the model can search its own past and read clipped messages. `owner` is a name, or a function that
    finds it in a `RunContext`; the model then recalls from that owner's other conversations.
    """

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        prefix: str = "pydantic-ai-",
        tools: bool = False,
        owner: str | Callable[[RunContext[Any]], str | None] | None = None,
        **policy: object,
    ) -> None:
        self._client = AsyncClient(socket)
        self._prefix = prefix
        self._owner = owner
        self._policy = policy
        self._toolset = FunctionToolset(list(map(self._tool, history_tools("responses")))) if tools else None

    @classmethod
    def get_serialization_name(cls) -> None:
        """It cannot be named in an agent's spec file."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # so that it fits what other capabilities have added

    def get_toolset(self) -> FunctionToolset[Any] | None:
        return self._toolset

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        policy = self._policy | {"overhead": overhead(_extras(request_context.model_request_parameters), self._policy)}
        if self._owner is not None:
            policy["owner"] = self._owner(ctx) if callable(self._owner) else self._owner
        translation = PydanticTranslation(request_context.messages)
        return replace(request_context, messages=translation.restore(await translation.fit(self._chat(ctx), policy)))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        # With hosted tools, the count is the sum of several passes over the context.
        if not any(part.part_kind == "builtin-tool-call" for part in response.parts):
            await report_usage(self._chat(ctx), response.usage.input_tokens)
        return response

    async def after_run(self, ctx: RunContext[Any], *, result: AgentRunResult[Any]) -> AgentRunResult[Any]:
        await PydanticTranslation(result.all_messages()).store_rest(self._chat(ctx))
        return result

    def _chat(self, ctx: RunContext[Any]) -> AsyncConversation:
        return self._client.conversation(f"{self._prefix}{ctx.conversation_id}")

    def _tool(self, definition: Mapping[str, Any]) -> Tool[Any]:
        name = definition["name"]

        async def run(ctx: RunContext[Any], /, **arguments: object) -> str:
            return await self._chat(ctx).run_tool(name, arguments)

        return Tool.from_schema(run, name, definition["description"], definition["parameters"], takes_ctx=True)


def _extras(parameters: ModelRequestParameters) -> list[object]:
    """What the model reads beside the messages."""
    extras: list[object] = [part.content for part in parameters.instruction_parts or ()]
    for tool in [*parameters.function_tools, *parameters.output_tools]:
        if not tool.defer_loading or tool.name in parameters.revealed_tool_names:
            extras.append(function_schema(tool.name, tool.description, tool.parameters_json_schema))
    if parameters.output_object and not parameters.output_tools:
        extras.append(parameters.output_object.json_schema)
    return extras
