"""A `Session` for the OpenAI Agents SDK."""

import asyncio
import dataclasses
import inspect
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from agents import (
    Agent,
    FunctionTool,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    SessionSettings,
    Tool,
    TResponseInputItem,
    Usage,
)
from agents.run import CallModelData, ModelInputData

from recentd.protocol import AsyncClient, CannotFit, Conflict, ConversationStatus, HistoryEntry, NotFound, history_tools
from recentd.protocol.adapters.openai_agents_items import relabelling
from recentd.protocol.adapters.openai_agents_schemas import request_extras
from recentd.protocol.adapters.overhead import overhead
from recentd.protocol.adapters.temporary import delete_abandoned, temporary_name
from recentd.protocol.adapters.translation import recall_query
from recentd.protocol.client.packing import pack_messages
from recentd.protocol.messages import read

Input = str | list[TResponseInputItem] | RunState[Any]
Wrapper = RunContextWrapper[Any] | None  # the Runner passes it only if all four methods of a session take it

_TEMPORARY_PREFIX = "agents-scratch-"
_log = logging.getLogger(__name__)


@dataclasses.dataclass
class _ModelCall:
    """A call whose input is the session's own context, so that its usage can correct the daemon's count."""

    number: int  # of its entry in the run's usage; those of nested agents come after it
    items: list[Any]
    stored: bool  # False until a streamed run has stored its new input


class RecentdSession:
    """Keeps an agent's items in the conversation `session_id`. `policy` takes the keys of `configure`.

    The Runner reads a session once a run and then adds to what it read. So start runs with `run` or
    `run_streamed`, which fit every model call.
    """

    def __init__(
        self,
        session_id: str,
        client: AsyncClient | None = None,
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        **policy: object,
    ) -> None:
        self.session_id = session_id
        self.session_settings: SessionSettings | None = SessionSettings().resolve(session_settings)
        self._client = client or AsyncClient()
        self.conversation = self._client.conversation(session_id)
        self._policy = policy
        self._configured = not policy
        self._warn_unfitted = True
        self._runners_view: list[Any] | None = None  # what a Runner last read, and added since
        self._usage = Usage()  # of that Runner's run
        self._call: _ModelCall | None = None  # the last one, until its usage is reported

    async def run(self, agent: Agent[Any], input: Input, **options: Any) -> RunResult:
        """`Runner.run` on this session, with every model call fitted."""
        return await Runner.run(agent, input, **self._fitting(options))

    def run_streamed(self, agent: Agent[Any], input: Input, **options: Any) -> RunResultStreaming:
        """`Runner.run_streamed` on this session, with every model call fitted."""
        return Runner.run_streamed(agent, input, **self._fitting(options))

    async def get_items(self, limit: int | None = None, *, wrapper: Wrapper = None) -> list[TResponseInputItem]:
        """The fitted context; with a limit, the last stored items exactly, which the SDK uses to check its writes."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        if limit is not None:
            if limit == 0:
                return []
            after = max(0, await self._last_seq() - limit) if limit > 0 else 0  # to the SDK, a negative limit is none
            items: list[Any] = [entry.message async for entry in self.conversation.entries(after=after)]
            return items[-limit:] if limit > 0 else items
        await self._configure()
        await delete_abandoned(self._client, _TEMPORARY_PREFIX)
        try:
            items = (await self.conversation.context()).messages
        except CannotFit:  # perhaps only with an earlier agent's tools
            await self.conversation.configure(overhead=self._policy.get("overhead"))
            items = (await self.conversation.context()).messages
        self._runners_view, self._call = _copied(items), None
        self._usage = wrapper.usage if wrapper else Usage()
        return items

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: Wrapper = None) -> None:
        if items:
            await self._configure()
            await self._append(items)
            if self._runners_view is not None:
                self._runners_view += _copied(items)
                if self._warn_unfitted and any(read(dict(item)).role == "assistant" for item in items):
                    self._warn_unfitted = False
                    _log.warning("this run's model calls can exceed the budget; start it with RecentdSession.run")

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        self._runners_view = self._call = None
        while seq := await self._last_seq():
            entries: list[HistoryEntry[Any]] = (await self.conversation.history(after=seq - 1, limit=1)).entries
            with suppress(Conflict):  # someone else has added or popped meanwhile
                if entries:
                    await self.conversation.rewind(seq - 1, last=seq)
                    item: TResponseInputItem = entries[0].message
                    return item
        return None

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        """Removes every item and memo. The policy stays."""
        self._runners_view = self._call = None
        with suppress(NotFound):
            await self.conversation.rewind(0)

    async def fit(self, call: CallModelData[Any]) -> ModelInputData:
        """For `RunConfig(call_model_input_filter=session.fit)`: fits the input of each model call of a run."""
        items = call.model_data.input
        self._warn_unfitted = False
        beside = overhead(await request_extras(call), self._policy)
        await self._configure()
        if self._runners_view is None or (relabel := relabelling(self._runners_view, items)) is None:
            fitted = await self._fit_in_temporary(items, overhead=beside, owner=None)
        else:
            fitted = relabel(await self._fit_in_session(items, items[len(self._runners_view) :], beside))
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

    async def _fit_in_session(self, items: list[Any], unstored: list[Any], beside: int) -> list[Any]:
        """The session's own context, and after it the new input that a streamed run stores only after this filter."""
        policy = await self.conversation.configure(overhead=beside)
        context = await self.conversation.context(query=recall_query(policy, reversed(items)))
        if unstored:
            status = await self._status()
            most_tokens = sum(map(len, pack_messages(unstored))) * (status.scale if status else 1)  # of a byte each
            if (
                context.tokens + most_tokens > context.budget
                or any(read(item).media for item in unstored)
                or (policy.owner and not context.seq)  # recalled messages need a message to go with
            ):
                return await self._fit_in_temporary(items, overhead=beside)
        fitted = context.messages + unstored
        self._call = _ModelCall(len(self._usage.request_usage_entries), fitted, stored=not unstored)
        return fitted

    async def _fit_in_temporary(self, items: list[Any], **changes: object) -> list[Any]:
        """For what the session does not hold: a filter changed it, or it is a nested agent's or a resumed run's."""
        name = temporary_name(_TEMPORARY_PREFIX)
        temporary = self._client.conversation(name)
        try:
            with suppress(NotFound):
                await self.conversation.fork(name, seq=0)  # for its policy, corrected count and redactions
            policy = await temporary.configure(**changes, auto=False)  # a summary would be thrown away with it
            return (await temporary.turn(items, query=recall_query(policy, reversed(items)))).messages
        finally:
            await asyncio.shield(temporary.delete())

    async def _append(self, items: list[Any]) -> None:
        call, self._call = self._call, None
        entries = self._usage.request_usage_entries[call.number :] if call else []
        if call and not call.stored and not entries:
            with suppress(CannotFit):  # they are stored even so
                if (await self.conversation.turn(items, wait=0)).messages == call.items:
                    self._call = dataclasses.replace(call, stored=True)
        else:
            input_tokens = entries[0].input_tokens if call and call.stored and entries else None
            await self.conversation.append(items, input_tokens=input_tokens or None)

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


def _copied(items: list[Any]) -> list[Any]:
    """A filter may change the Runner's items in place."""
    return list(map(msgspec.msgpack.decode, pack_messages(items)))
