"""The middleware in an agent: threads, runs, budgets and what is stored."""

import asyncio
import gc
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph

from recentd.actors.compaction.tokens import count
from recentd.protocol.adapters import temporary
from recentd.protocol.adapters.langchain import RecentdMiddleware
from recentd.protocol.adapters.langchain_messages import LangChainTranslation
from tests.protocol.adapters.langchain.conftest import BUDGET, calling, fetch, fetch_then_answer, tokens
from tests.protocol.adapters.models import ScriptedChatModel


def test_every_prompt_fits_with_its_calls_answered_while_the_state_keeps_everything(build, ask):
    agent, prompts = build(fetch_then_answer, InMemorySaver())
    for number in range(10):
        state = ask(agent, [HumanMessage(f"Question {number}")], "t")
    assert len(state["messages"]) == 40
    assert tokens(state["messages"]) > 2 * BUDGET
    for prompt in prompts:
        assert tokens(prompt) <= BUDGET
        assert [message.content for message in prompt if message.type == "system"] == ["Be brief."]
        assert "Question 0" in prompt[1].text
        calls = [call["id"] for message in prompt if message.type == "ai" for call in message.tool_calls]
        assert calls == [message.tool_call_id for message in prompt if message.type == "tool"]
    assert prompts[-1][-2:] == state["messages"][-3:-1]


def test_a_huge_result_is_clipped_and_the_agent_can_read_it_again(build, ask):
    replies = iter([calling("fetch", words=8_000), calling("read_message", seq=4, offset=0), AIMessage("Done.")])
    agent, prompts = build(lambda messages: next(replies), tools=True)
    ask(agent, [HumanMessage("Go")], "t")
    assert tokens(prompts[1]) <= BUDGET
    assert (prompts[1][-1].name, prompts[1][-1].artifact) == ("fetch", {"raw": True})
    assert prompts[2][-1].content.startswith("[seq 4,")
    assert "The river is wide." in prompts[2][-1].content


@pytest.mark.parametrize("threaded", [True, False])
def test_concurrent_runs_never_see_each_other_and_those_without_a_thread_leave_nothing(build, client, name, threaded):
    agent, prompts = build(fetch_then_answer)

    async def run(owner):
        history = [HumanMessage(f"I am owner{owner}. " * 30, id=str(number)) for number in range(12)]
        await agent.ainvoke({"messages": history}, {"configurable": {"thread_id": owner} if threaded else {}})

    async def main():
        await asyncio.gather(*map(run, range(5)))

    asyncio.run(main())
    assert [sum(f"owner{owner}" in str(prompt) for owner in range(5)) for prompt in prompts] == [1] * 10
    assert client.list(name) == [f"{name}-{owner}" for owner in range(5) if threaded]


def test_a_history_that_is_passed_whole_each_time_is_stored_once(build, client, name):
    agent, _ = build(lambda messages: AIMessage("Noted."))
    history = []
    for number in range(3):
        history.append({"role": "user", "content": f"Question {number}"})
        agent.invoke({"messages": history}, {"configurable": {"thread_id": "t"}})
        history.append({"role": "assistant", "content": "Noted."})
    chat = client.conversation(f"{name}-t")
    assert (len(chat.history().entries), chat.history(displaced=True).entries) == (7, [])


def test_going_back_to_an_earlier_checkpoint_forgets_what_came_after(build):
    agent, prompts = build(fetch_then_answer, InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    agent.invoke({"messages": "First"}, thread)
    earlier = agent.get_state(thread).config
    for _ in range(6):
        agent.invoke({"messages": "Abandoned"}, thread)
    agent.invoke({"messages": "Instead"}, earlier)
    assert "Abandoned" not in str(prompts[-1])
    assert len(prompts[-1]) == 8


def test_an_agent_inside_a_graph_has_one_conversation_of_its_own(build, client, name, ask):
    agent, _ = build(fetch_then_answer)
    graph = StateGraph(MessagesState).add_node("inner", agent).add_edge(START, "inner").compile(InMemorySaver())
    for number in range(2):
        ask(graph, [HumanMessage(f"Question {number}", id=f"m{number}")], "t")
    assert client.list(name) == [f"{name}-t/inner/m0"]


def test_a_runs_last_reply_is_stored_at_once_and_only_once(build, ask, client, name):
    agent, _ = build(fetch_then_answer, InMemorySaver())
    chat = client.conversation(f"{name}-t")
    for runs in (1, 2):
        ask(agent, "Again", "t")
        entries = chat.history().entries
        assert (len(entries), entries[-1].message["content"]) == (1 + 4 * runs, "Done.")
    assert chat.history(displaced=True).entries == []


def test_the_last_reply_is_stored_when_other_middleware_adds_to_the_request(build, client, name):
    @wrap_model_call
    def remind(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Be kind.")]))

    agent, _ = build(lambda messages: AIMessage("Done."), outer=[remind])
    agent.invoke({"messages": "Go"}, {"configurable": {"thread_id": "t"}})
    stored = [entry.message["content"] for entry in client.conversation(f"{name}-t").entries()]
    assert stored == ["Be brief.", "Go", "Be kind.", "Done."]


@pytest.mark.parametrize(
    ("respond", "error"),
    [
        (lambda messages: 1 / 0, ZeroDivisionError),
        (lambda messages: calling("fetch", words=4), GraphRecursionError),
    ],
)
def test_a_run_without_a_thread_that_raises_leaves_nothing(build, ask, client, name, respond, error):
    agent, prompts = build(respond)
    with pytest.raises(error):
        ask(agent.with_config(recursion_limit=6), "A secret", None)
    gc.collect()
    assert prompts
    assert client.list(name) == []


def test_a_run_sweeps_up_after_a_killed_process(build, ask, client, name, monkeypatch):
    names = [temporary.temporary_name(f"{name}-/run/"), f"{name}-/run/mine"]
    for each in names:
        client.conversation(each).append({"role": "user", "content": "A secret"})
    agent, _ = build(fetch_then_answer)
    ask(agent, "Go", None)
    assert client.list(name) == names
    monkeypatch.setattr(temporary, "ABANDONED_SECONDS", -1)
    ask(agent, "Go", None)
    assert client.list(name) == names[1:]


def test_tool_schemas_count_toward_the_budget_beside_the_callers_overhead(build):
    wordy = fetch.model_copy(update={"description": "Fetches a page from the archive. " * 60})
    deferred = {"name": "rare", "description": "Not sent. " * 1_000, "defer_loading": True}
    agent, prompts = build(fetch_then_answer, InMemorySaver(), own_tools=[wordy, deferred], overhead=100)
    for number in range(6):
        agent.invoke({"messages": f"Question {number}"}, {"configurable": {"thread_id": "t"}})
    assert max(map(tokens, prompts)) + count(json.dumps(convert_to_openai_tool(wordy))) + 100 <= BUDGET


def test_an_output_schema_counts_toward_the_budget(daemon, client, name):
    schema = {"title": "Verdict", "type": "object", "description": "The verdict in full. " * 40, "properties": {}}
    model = ScriptedChatModel(respond=lambda messages: calling("Verdict"))
    agent = create_agent(model, response_format=schema, middleware=[RecentdMiddleware(daemon.socket, prefix=name)])
    agent.invoke({"messages": "Go"}, {"configurable": {"thread_id": "t"}})
    assert client.conversation(f"{name}t").configure().overhead >= count(json.dumps(schema))


def test_the_providers_count_corrects_the_daemons(build, ask):
    def counted(prompt):
        return round(1.6 * (tokens(prompt) + 60))

    def respond(messages):
        usage = {"input_tokens": counted(messages), "output_tokens": 0, "total_tokens": 0}
        return fetch_then_answer(messages).model_copy(update={"usage_metadata": usage})

    agent, prompts = build(respond, InMemorySaver(), budget=2_000)
    for number in range(8):
        ask(agent, f"Question {number}", "t")
    assert 1_200 < max(map(counted, prompts)) <= 2_000


def test_a_message_that_is_changed_in_place_is_noticed(build):
    agent, prompts = build(lambda messages: AIMessage("Noted."))
    history = [HumanMessage([{"type": "text", "text": "Monday"}]), AIMessage("Noted."), HumanMessage("When?")]
    for day in ("Tuesday", "Friday"):
        history[0].content[0]["text"] = day
        agent.invoke({"messages": history}, {"configurable": {"thread_id": "t"}})
        assert prompts[-1][1].text == day


def test_only_new_and_shown_messages_are_converted(build, monkeypatch):
    agent, _ = build(lambda messages: AIMessage("Noted."), InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    agent.invoke({"messages": [HumanMessage(f"Parcel {number} went out. " * 20) for number in range(300)]}, thread)
    converted, to_chat = [], LangChainTranslation.to_chat
    monkeypatch.setattr(LangChainTranslation, "to_chat", lambda *given: converted.append(given) or to_chat(*given))
    agent.invoke({"messages": "And then?"}, thread)
    assert 0 < len(converted) < 30


@pytest.mark.parametrize("thread", ["t", None])
def test_a_new_thread_recalls_from_its_owners_alone(build, name, thread):
    agent, prompts = build(lambda messages: AIMessage("Noted."), budget=4_000, owner=lambda run: name + run.context)
    agent.invoke({"messages": "My locker code is 4711."}, {"configurable": {"thread_id": "first"}}, context="ada")
    for person in ("ada", "bo"):
        config = {"configurable": {"thread_id": person} if thread else {}}
        agent.invoke({"messages": "What is my locker code?"}, config, context=person)
    assert ["4711" in str([message.content for message in prompt]) for prompt in prompts[1:]] == [True, False]


def test_redacted_text_does_not_come_back_from_the_agents_state(build, ask, client, name):
    secret = "Zanzibar"
    call = calling("fetch", words=4, note=secret)
    call_id = call.tool_calls[0]["id"]
    call.content = [
        {"type": "text", "text": secret},
        {"type": "function_call", "call_id": call_id, "name": "fetch", "arguments": json.dumps({"note": secret})},
    ]
    call.additional_kwargs = {"reasoning_content": secret, "function_call": {"name": "fetch", "arguments": secret}}
    history = [
        SystemMessage(f"The customer lives in {secret}."),
        HumanMessage(f"I live in {secret}.", name=secret),
        call,
        ToolMessage(secret, tool_call_id=call_id),
        AIMessage("", additional_kwargs={"refusal": f"Not {secret}."}),
    ]
    agent, prompts = build(lambda messages: AIMessage("Noted."), InMemorySaver())
    ask(agent, [*history, HumanMessage("Go")], "t")
    client.conversation(f"{name}-t").redact(secret)
    state = ask(agent, "Where do I live?", "t")
    assert (secret in str(state), secret in str(prompts[-1])) == (True, False)
    assert len(prompts[-1]) == 9


def test_a_count_that_sums_a_hosted_tools_passes_is_not_reported(build, client, name):
    search = {"type": "server_tool_call", "id": "s", "name": "web_search", "args": {}}
    usage = {"input_tokens": 500, "output_tokens": 0, "total_tokens": 500}
    agent, _ = build(lambda messages: AIMessage([search, {"type": "text", "text": "Found."}], usage_metadata=usage))
    agent.invoke({"messages": "Go"}, {"configurable": {"thread_id": "t"}})
    assert client.conversation(f"{name}-t").status().gauge.tokens < 300
