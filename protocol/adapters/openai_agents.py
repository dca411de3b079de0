"""A `Session` for the OpenAI Agents SDK."""

import asyncio
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agents import FunctionTool, SessionSettings, Tool, TResponseInputItem
from agents.run import CallModelData, ModelInputData

from recentd.protocol import AsyncClient, NotFound, history_tools
from recentd.protocol.messages import read


class RecentdSession:
    """Keeps an agent's items in the conversation `session_id`. `policy` takes the keys of `configure`.

    The Runner reads a session once a run and then adds to what it read. Pass `fit` as the run's
    `call_model_input_filter`, so that the new input and every tool result count toward the budget too.
    """

    session_settings: SessionSettings | None = None

    def __init__(self, session_id: str, client: AsyncClient | None = None, **policy: object) -> None:
        self.session_id = session_id
        self._client = client or AsyncClient()
        self.conversation = self._client.conversation(session_id)
        self._policy = policy
        self._configured = not policy
        self._runners_view: list[object] | None = None  # the outline of what a Runner last read, and added since
        self._popping = asyncio.Lock()

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The fitted context; with `limit`, the last stored items exactly, which the SDK uses to check its writes."""
        if limit is not None:
            if limit <= 0:
                return []
            entries = self.conversation.entries(after=max(0, await self._last_seq() - limit))
            items: list[Any] = [entry.message async for entry in entries]
            return items[-limit:]
        await self._configure()
        items = (await self.conversation.context()).messages
        self._runners_view = _outline(items)
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if items:
            await self._configure()
            await self.conversation.append(items)
            if self._runners_view is not None:
                self._runners_view += _outline(items)

    async def pop_item(self) -> TResponseInputItem | None:
        self._runners_view = None
        async with self._popping:
            seq = await self._last_seq()
            if not seq:
                return None
            item: Any = (await self.conversation.history(after=seq - 1, limit=1)).entries[0].message
            await self.conversation.rewind(seq - 1)
            return item  # type: ignore[no-any-return]

    async def clear_session(self) -> None:
        """Removes every item and memo. The policy stays."""
        self._runners_view = None
        with suppress(NotFound):
            await self.conversation.rewind(0)

    async def fit(self, call: CallModelData[Any]) -> ModelInputData:
        """For `RunConfig(call_model_input_filter=session.fit)`: fits the input of each model call of a run."""
        items = call.model_data.input
        if _outline(items) == self._runners_view:
            context = await self.conversation.context()
        else:
            # Not the session's items: a handoff filtered them, or this is a nested agent's call or a resumed run.
            scratch = self._client.conversation(f"agents-scratch-{uuid.uuid4().hex}")
            try:
                choices = (await self.conversation.status()).choices if await self._last_seq() else self._policy
                await scratch.configure(**{**choices, "auto": False})  # a summary would be thrown away with it
                context = await scratch.turn(items)
            finally:
                await asyncio.shield(scratch.delete())
        return ModelInputData(input=context.messages, instructions=call.model_data.instructions)

    def tools(self) -> list[Tool]:
        """Tools with which the agent can search this session's past and read clipped items."""
        return [self._tool(definition) for definition in history_tools("responses")]

    def _tool(self, definition: Mapping[str, Any]) -> FunctionTool:
        async def invoke(_: object, arguments: str) -> str:
            return await self.conversation.run_tool(definition["name"], arguments)

        return FunctionTool(definition["name"], definition["description"], definition["parameters"], invoke)

    async def _configure(self) -> None:
        if not self._configured:
            await self.conversation.configure(**self._policy)
            self._configured = True

    async def _last_seq(self) -> int:
        try:
            return (await self.conversation.status()).gauge.seq
        except NotFound:
            return 0


def _outline(items: list[Any]) -> list[object]:
    """What each item says, without the ids and statuses that the Runner adds and removes."""
    return [(reading.role, reading.text, reading.calls, reading.results) for reading in map(read, items)]
