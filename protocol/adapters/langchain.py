"""LangChain agent middleware that stands in for `SummarizationMiddleware`."""

import os
import uuid
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NotRequired
from urllib.parse import quote

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain.tools import ToolRuntime
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config

from recentd.protocol import AsyncClient, AsyncConversation, Client, Conflict, history_tools
from recentd.protocol.adapters.langchain_messages import Translation
from recentd.protocol.client.blocking import finish

_ATTEMPTS = 5


class _State(AgentState[Any]):
    recentd_run: NotRequired[Annotated[str, PrivateStateAttr]]  # names the conversation of a run without a thread


class RecentdMiddleware(AgentMiddleware[_State, Any, Any]):
    """Gives the model a fitted context before each call. The agent's own state keeps every message.

    A thread is the conversation `prefix + thread_id`. `policy` takes the keys of `configure`, such as `budget`.
    With `tools`, the model can search its own past and read clipped messages.
    """

    state_schema = _State

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        prefix: str = "langchain-",
        tools: bool = False,
        **policy: object,
    ) -> None:
        self._client = Client(socket)
        self._async_client = AsyncClient(socket)
        self._prefix = prefix
        self._policy = policy
        self.tools = [self._tool(definition) for definition in history_tools("responses")] if tools else []

    def before_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        return None if _thread() is not None else {"recentd_run": uuid.uuid4().hex}

    async def abefore_agent(self, state: _State, runtime: object) -> dict[str, Any] | None:
        return self.before_agent(state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return handler(finish(self._fit(self._client.conversation(self._name(request.state)).core, request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        return await handler(await self._fit(self._async_client.conversation(self._name(request.state)), request))

    def after_agent(self, state: _State, runtime: object) -> None:
        if _thread() is None:
            self._client.conversation(self._name(state)).delete()

    async def aafter_agent(self, state: _State, runtime: object) -> None:
        if _thread() is None:
            await self._async_client.conversation(self._name(state)).delete()

    async def _fit(self, chat: AsyncConversation, request: ModelRequest[Any]) -> ModelRequest[Any]:
        system = [request.system_message] if request.system_message else []
        translation = Translation([*system, *request.messages])
        if self._policy:
            await chat.configure(**self._policy)
        for _ in range(_ATTEMPTS):
            context = await chat.sync(translation.messages)
            # While this call waited for a summary, a parallel branch of the thread may have synced its own list.
            if context.seq == len(translation.messages) and translation.owns(context.messages):
                fitted: list[Any] = [translation.restore(message) for message in context.messages[len(system) :]]
                return request.override(messages=fitted)
        raise Conflict(f"other runs keep rewriting the conversation {chat.name!r}; give each its own thread_id")

    def _name(self, state: Mapping[str, Any]) -> str:
        thread = _thread()
        if thread is None:
            return f"{self._prefix}/run/{state['recentd_run']}"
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


def _thread() -> str | None:
    thread = get_config().get("configurable", {}).get("thread_id")
    return None if thread is None else str(thread)
