"""LangChain's side: an agent with SummarizationMiddleware and the SQLite checkpointer.

Both of its models are in-process stubs, so it pays for no HTTP call, and it keeps its approximate token count.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from contextvars import ContextVar
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from recentd.protocol.messages import Message
from recentd.scripts.bench.compare.setups import BUDGET, SetupOptions, Side
from recentd.scripts.bench.environment import SUMMARY_TOKENS

_KEPT_MESSAGES = 20  # with the summary, about the 40% of the budget that recentd steps down to
_answer: ContextVar[str] = ContextVar("answer")


class _Stub(BaseChatModel):
    text: str | None = None  # None: the turn's own answer
    latency: float = 0.0

    @property
    def _llm_type(self) -> str:
        return "stub"

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        if self.latency:
            time.sleep(self.latency)
        return self._result()

    async def _agenerate(self, *_: Any, **__: Any) -> ChatResult:
        if self.latency:
            await asyncio.sleep(self.latency)
        return self._result()

    def _result(self) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=AIMessage(self.text or _answer.get()))])


@contextlib.asynccontextmanager
async def open_agent(options: SetupOptions, *, blocking: bool) -> AsyncIterator[Side]:
    file = str(options.path / "checkpoints.db")
    async with contextlib.AsyncExitStack() as stack:
        saver: SqliteSaver | AsyncSqliteSaver
        if blocking:
            saver = stack.enter_context(SqliteSaver.from_conn_string(file))
        else:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(file))
        summarizing: Any = SummarizationMiddleware(
            _Stub(text=" word" * SUMMARY_TOKENS, latency=options.latency),
            trigger=("tokens", BUDGET),
            keep=("messages", _KEPT_MESSAGES),
            trim_tokens_to_summarize=None,
        )
        agent: Any = create_agent(_Stub(), middleware=[summarizing], checkpointer=saver)

        async def turn(name: str, messages: Sequence[Message]) -> bool:
            _answer.set(messages[-1]["content"])
            arguments = {"messages": list(messages[:-1])}, {"configurable": {"thread_id": name}}
            if blocking:
                agent.invoke(*arguments, durability="exit")
            else:
                await agent.ainvoke(*arguments, durability="exit")
            return False

        yield Side(turn, turn)
