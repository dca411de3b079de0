"""A `Session` for the OpenAI Agents SDK."""

import asyncio
import dataclasses
import inspect
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    RunConfig,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    SessionSettings,
    Tool,
    TResponseInputItem,
)
from agents.run import CallModelData, ModelInputData

from recentd.protocol import AsyncClient, CannotFit, Conflict, ConversationStatus, HistoryEntry, NotFound, history_tools
from recentd.protocol.adapters.openai_agents_schemas import request_extras
from recentd.protocol.adapters.overhead import overhead
from recentd.protocol.adapters.temporary import delete_abandoned, temporary_name
from recentd.protocol.client.packing import pack_messages
from recentd.protocol.messages import read

Input = str | list[TResponseInputItem] | RunState[Any]

_TEMPORARY_PREFIX = "agents-scratch-"
_log = logging.getLogger(__name__)


class RecentdSession:
    """Keeps an agent's items in the conversation `session_id`. `policy` takes the keys of `configure`.

    The Runner reads a session once a run and then adds to what it read. So start runs with `run` or
    `run_streamed`, which fit every model call.
    """

    session_settings: SessionSettings | None = None

    def __init__(self, session_id: str, client: AsyncClient | None = None, **policy: object) -> None:
        self.session_id = session_id
        self._client = client or AsyncClient()
        self.conversation = self._client.conversation(session_id)
        self._policy = policy
        self._configured = not policy
        self._warn_unfitted = True
        self._runners_view: list[object] | None = None  # the outline of what a Runner last read, and added since

    async def run(self, agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        """`Runner.run` on this session, with every model call fitted."""
        return await Runner.run(agent, input, **self._fitting(options))

    def run_streamed(self, agent: Agent[Any], input: Input, **options: Any) -> RunResultStreaming:
        """`Runner.run_streamed` on this session, with every model call fitted."""
        return Runner.run_streamed(agent, input, **self._fitting(options))

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The fitted context; with `limit`, the last stored items exactly, which the SDK uses to check its writes."""
        if limit is not None:
            if limit <= 0:
                return []
            entries = self.conversation.entries(after=max(0, await self._last_seq() - limit))
            items: list[Any] = [entry.message async for entry in entries]
            return items[-limit:]
        await self._configure()
        await delete_abandoned(self._client, _TEMPORARY_PREFIX)
        try:
            items = (await self.conversation.context()).messages
        except CannotFit:  # perhaps only with an earlier agent's tools
            await self.conversation.configure(overhead=self._policy.get("overhead"))
            items = (await self.conversation.context()).messages
        self._runners_view = _outline(items)
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if items:
            await self._configure()
            await self.conversation.append(items)
            if self._runners_view is not None:
                self._runners_view += _outline(items)
                if self._warn_unfitted and any(read(dict(item)).role == "assistant" for item in items):
                    self._warn_unfitted = False
                    _log.warning("this run's model calls can exceed the budget; start it with RecentdSession.run")

    async def pop_item(self) -> TResponseInputItem | None:
        self._runners_view = None
        while seq := await self._last_seq():
            entries: list[HistoryEntry[Any]] = (await self.conversation.history(after=seq - 1, limit=1)).entries
            with suppress(Conflict):  # someone else has added or popped meanwhile
                if entries:
                    await self.conversation.rewind(seq - 1, last=seq)
                    item: TResponseInputItem = entries[0].message
                    return item
        return None

    async def clear_session(self) -> None:
        """Removes every item and memo. The policy stays."""
        self._runners_view = None
        with suppress(NotFound):
            await self.conversation.rewind(0)

    async def fit(self, call: CallModelData[Any]) -> ModelInputData:
        """For `RunConfig(call_model_input_filter=session.fit)`: fits the input of each model call of a run."""
        items = call.model_data.input
        self._warn_unfitted = False
        beside = overhead(await request_extras(call), self._policy)
        fitted = await self._fit_in_session(items, beside) or await self._fit_in_temporary(items, beside)
        return ModelInputData(input=fitted, instructions=call.model_data.instructions)

    def tools(self) -> list[Tool]:
        """Tools with which the agent can search this session's past and read clipped items."""
        return [self._tool(definition) for definition in history_tools("responses")]

    def _fitting(self, options: dict[str, Any]) -> dict[str, Any]:
        config = options.get("run_config") or RunConfig()
        if isinstance(config, dict):
            config = RunConfig(**config)
        theirs = config.call_model_input_filter

        async def fit_last(call: CallModelData[Any]) -> ModelInputData:
            data = theirs(call) if theirs else call.model_data
            return await self.fit(
                dataclasses.replace(call, model_data=await data if inspect.isawaitable(data) else data)
            )

        return options | {"session": self, "run_config": dataclasses.replace(config, call_model_input_filter=fit_last)}

    async def _fit_in_session(self, items: list[Any], beside: int) -> list[Any] | None:
        """The session's own context, if `items` are the session's."""
        view = self._runners_view
        if view is None or _outline(items[: len(view)]) != view:
            return None
        await self.conversation.configure(overhead=beside)
        context = await self.conversation.context()
        # A streamed run stores its new input only after this filter.
        if unstored := items[len(view) :]:
            status = await self._status()
            scale = status.scale if status else 1
            most_tokens = sum(map(len, pack_messages(unstored))) * scale  # a token is at least a byte
            if context.tokens + most_tokens > context.budget or any(read(item).media for item in unstored):
                return None
        return context.messages + unstored

    async def _fit_in_temporary(self, items: list[Any], beside: int) -> list[Any]:
        """For what the session does not hold: a handoff filtered it, or it is a nested agent's or a resumed run's."""
        status = await self._status()
        policy = {**status.choices, "token_scale": status.scale} if status else self._policy
        temporary = self._client.conversation(temporary_name(_TEMPORARY_PREFIX))
        try:
            # A summary would be thrown away with it.
            await temporary.configure(**{**policy, "overhead": beside, "auto": False})
            return (await temporary.turn(items)).messages
        finally:
            await asyncio.shield(temporary.delete())

    def _tool(self, definition: Mapping[str, Any]) -> FunctionTool:
        async def invoke(_: object, arguments: str) -> str:
            return await self.conversation.run_tool(definition["name"], arguments)

        return FunctionTool(definition["name"], definition["description"], definition["parameters"], invoke)

    async def _configure(self) -> None:
        if not self._configured:
            # Lowering the overhead that `fit` set would lay the window out anew for each session object.
            status = await self._status() if "overhead" in self._policy else None
            given: Any = self._policy.get("overhead") or 0
            kept = {"overhead": max(given, status.policy.overhead)} if status else {}
            await self.conversation.configure(**self._policy | kept)
            self._configured = True

    async def _status(self) -> ConversationStatus | None:
        try:
            return await self.conversation.status()
        except NotFound:
            return None

    async def _last_seq(self) -> int:
        status = await self._status()
        return status.gauge.seq if status else 0


def _outline(items: list[Any]) -> list[object]:
    """What each item says, without the ids and statuses that the Runner adds and removes."""
    return [(reading.role, reading.text, reading.calls, reading.results) for reading in map(read, items)]
