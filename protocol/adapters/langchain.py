"""LangChain agent middleware that stands in for `SummarizationMiddleware`."""

import os
import weakref
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NotRequired
from urllib.parse import quote

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.runtime import Runtime

from recentd.protocol import AsyncClient, AsyncConversation, Client, history_tools
from recentd.protocol.adapters.langchain_messages import LangChainTranslation
from recentd.protocol.adapters.overhead import overhead
from recentd.protocol.adapters.temporary import delete_abandoned, discard, temporary_name
from recentd.protocol.adapters.translation import report_usage
from recentd.protocol.client.blocking import finish
from recentd.protocol.client.operations import Operations


class _RunName(str):
    """Unlike a plain `str`, it can have a finalizer."""

    finalizer: "weakref.finalize[Any, _RunName]"


class _State(AgentState[Any]):
    recentd_run: NotRequired[Annotated[str, PrivateStateAttr]]  # the conversation of a run without a thread


class RecentdMiddleware(AgentMiddleware[_State, Any, Any]):
    """Gives the model a fitted context before each call. The agent's own state keeps every message.

    A thread is the conversation `prefix + thread_id`. `policy` takes the keys of `configure`, such as `budget`.
    With `tools`, the model can search its own past and read clipped messages. `owner` is a name, or a function that
    finds it in a run's `Runtime`; the model then recalls from that owner's other conversations.
    """

    state_schema = _State

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        prefix: str = "langchain-",
        tools: bool = False,
        owner: str | Callable[[Runtime[Any]], str | None] | None = None,
        **policy: object,
    ) -> None:
        self._client = Client(socket)
        self._async_client = AsyncClient(socket)
        self._prefix = prefix
        self._owner = owner
        self._policy = policy
        self.tools = [self._tool(definition) for definition in history_tools("responses")] if tools else []

    def before_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        return finish(self._begin(self._client.core))

    async def abefore_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        return await self._begin(self._async_client)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        chat = self._client.conversation(self._name(request.state)).core
        response = handler(finish(self._fit(chat, request)))
        finish(report_usage(chat, _input_tokens(response)))
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        chat = self._async_client.conversation(self._name(request.state))
        response = await handler(await self._fit(chat, request))
        await report_usage(chat, _input_tokens(response))
        return response

    def after_agent(self, state: _State, runtime: object) -> None:
        finish(_end(self._client.conversation(self._name(state)).core, state))

    async def aafter_agent(self, state: _State, runtime: object) -> None:
        await _end(self._async_client.conversation(self._name(state)), state)

    async def _begin(self, client: Operations) -> dict[str, Any] | None:
        if _thread() is not None:
            return None
        prefix = f"{self._prefix}/run/"
        await delete_abandoned(client, prefix)
        name = _RunName(temporary_name(prefix))
        # No hook is called when a run raises or is abandoned, but its state is released.
        name.finalizer = weakref.finalize(name, discard, self._client.socket, str(name))
        return {"recentd_run": name}

    async def _fit(self, chat: AsyncConversation, request: ModelRequest[Any]) -> ModelRequest[Any]:
        system = [request.system_message] if request.system_message else []
        policy = self._policy | {"overhead": overhead(_schemas(request), self._policy)}
        if self._owner is not None:
            policy["owner"] = self._owner(request.runtime) if callable(self._owner) else self._owner
        translation = LangChainTranslation([*system, *request.messages])
        fitted: list[Any] = translation.restore(await translation.fit(chat, policy))
        return request.override(system_message=fitted[0] if system else None, messages=fitted[len(system) :])

    def _name(self, state: Mapping[str, Any]) -> str:
        thread = _thread()
        if thread is None:
            return str(state["recentd_run"])
        name = self._prefix + thread.replace("%", "%25").replace("/", "%2F")
        # An agent inside another graph shares the thread's id, but not always its messages.
        *parents, _ = get_config()["configurable"].get("checkpoint_ns", "").split("|")
        if parents:
            path = [part.partition(":")[0] for part in parents] + [first.id for first in state["messages"][:1]]
            name += "".join(f"/{quote(str(part), safe='')}" for part in path)
        return name

    def _tool(self, definition: Mapping[str, Any]) -> BaseTool:
        name = definition["name"]

        def run(runtime: ToolRuntime[Any, Any], **arguments: object) -> str:
            return self._client.conversation(self._name(runtime.state)).run_tool(name, arguments)

        async def arun(runtime: ToolRuntime[Any, Any], **arguments: object) -> str:
            return await self._async_client.conversation(self._name(runtime.state)).run_tool(name, arguments)

        return StructuredTool(
            name=name, description=definition["description"], args_schema=definition["parameters"], func=run,
            coroutine=arun,
        )  # fmt: skip


async def _end(chat: AsyncConversation, state: Mapping[str, Any]) -> None:
    if _thread() is None:
        await chat.delete()
        state["recentd_run"].finalizer.detach()
    else:
        await LangChainTranslation(state["messages"]).store_rest(chat)


def _input_tokens(response: ModelResponse[Any]) -> int | None:
    """With hosted tools, the count is the sum of several passes over the context, and so of no use."""
    reply = next((message for message in response.result if isinstance(message, AIMessage)), None)
    if not reply or not reply.usage_metadata or any(b["type"] == "server_tool_call" for b in reply.content_blocks):
        return None
    return reply.usage_metadata["input_tokens"]


def _schemas(request: ModelRequest[Any]) -> list[object]:
    schemas: list[object] = [
        tool if isinstance(tool, dict) else convert_to_openai_tool(tool)
        for tool in request.tools
        if not (tool if isinstance(tool, dict) else tool.extras or {}).get("defer_loading")
    ]
    if request.response_format:
        schemas += [spec.json_schema for spec in ToolStrategy(request.response_format.schema).schema_specs]
    return schemas


def _thread() -> str | None:
    thread = get_config().get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)
