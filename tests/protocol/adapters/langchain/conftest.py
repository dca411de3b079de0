import asyncio
import itertools

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage, convert_to_openai_messages
from langchain_core.tools import tool

from recentd.actors.compaction.tokens import count_message
from recentd.protocol.adapters.langchain import RecentdMiddleware
from recentd.protocol.messages import read
from tests.protocol.adapters.models import ScriptedChatModel

BUDGET = 1_200
ids = itertools.count()


@tool(response_format="content_and_artifact")
def fetch(words: int):
    """Fetches a page."""
    return "The river is wide. " * (words // 4), {"raw": True}


def calling(tool_name, content="", **arguments):
    return AIMessage(content, tool_calls=[{"name": tool_name, "args": arguments, "id": f"call_{next(ids)}"}])


def fetch_then_answer(messages):
    return AIMessage("Done.") if isinstance(messages[-1], ToolMessage) else calling("fetch", words=200)


def tokens(prompt):
    return sum(count_message(read(message)) for message in convert_to_openai_messages(prompt))


@pytest.fixture(params=["invoke", "ainvoke"])
def ask(request):
    def invoke(agent, messages, thread):
        arguments = {"messages": messages}, {"configurable": {"thread_id": thread} if thread else {}}
        return agent.invoke(*arguments) if request.param == "invoke" else asyncio.run(agent.ainvoke(*arguments))

    return invoke


@pytest.fixture
def build(daemon, name):
    def build(respond, checkpointer=None, outer=(), own_tools=(fetch,), **options):
        model = ScriptedChatModel(respond=respond)
        middleware = RecentdMiddleware(daemon.socket, prefix=f"{name}-", **{"budget": BUDGET, **options})
        agent = create_agent(
            model, own_tools, system_prompt="Be brief.", middleware=[*outer, middleware], checkpointer=checkpointer
        )
        return agent, model.prompts

    return build
