"""The middleware's CPU time for one model call, with the daemon at RECENTD_SOCKET: `python langchain_cost.py`."""

import statistics
import time
import uuid

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage

from recentd.protocol import Client
from recentd.protocol.adapters.langchain import RecentdMiddleware  # pip install '.[langchain]'

seconds = []


@wrap_model_call
def outside(request, handler):
    began = time.process_time()
    response = handler(request)
    seconds.append(time.process_time() - began)
    return response


@wrap_model_call
def instead_of_the_model(request, handler):
    return AIMessage("Noted.")


middleware = [outside, RecentdMiddleware(tools=True), instead_of_the_model]
agent = create_agent(GenericFakeChatModel(messages=iter(())), middleware=middleware)

for size in (100, 1_000, 10_000):
    thread = uuid.uuid4().hex
    history = [(HumanMessage, AIMessage)[n % 2](f"Parcel {n} went out today. " * 10) for n in range(size)]
    for _ in range(21):
        question = {"messages": [*history, HumanMessage("And then?")]}
        history = agent.invoke(question, {"configurable": {"thread_id": thread}})["messages"]
    print(f"{size:,} messages: {statistics.median(seconds[-20:]) * 1000:.1f} ms")
    with Client() as client:
        client.conversation(f"langchain-{thread}").delete()
