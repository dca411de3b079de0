import asyncio
import gc
import itertools
import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage, convert_to_openai_messages
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import START, MessagesState, StateGraph

from recentd.actors.compaction.tokens import count, count_message
from recentd.protocol.adapters import temporary
from recentd.protocol.adapters.langchain import RecentdMiddleware
from recentd.protocol.adapters.langchain_messages import LangChainTranslation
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


def test_huge_arguments_are_clipped_in_the_providers_own_blocks_too(build):
    call = calling("fetch", words=4, note="long " * 5_000)
    block = {"type": "tool_use", "id": call.tool_calls[0]["id"], "name": "fetch", "input": call.tool_calls[0]["args"]}
    call.content = [{"type": "text", "text": "Looking."}, block]
    replies = iter([call, AIMessage("Done.")])
    agent, prompts = build(lambda messages: next(replies))
    agent.invoke({"messages": "Go"})
    shown = prompts[1][-2]
    assert shown.content == call.content[:1]
    assert 0 < len(str(shown.tool_calls[0]["args"])) < 10_000


@pytest.mark.parametrize(
    "thinking",
    [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "c2ln"}},
    ],
)
def test_signed_thinking_is_replayed_until_its_prefix_changes(build, thinking):
    content = [thinking, {"type": "text", "text": "The river is wide. " * 15}]
    agent, prompts = build(lambda messages: AIMessage(content), InMemorySaver())
    for number in range(16):
        agent.invoke({"messages": f"Question {number}"}, {"configurable": {"thread_id": "t"}})
    assert prompts[1][2].content == content
    stepped = next(prompt for prompt in prompts if prompt[1].content != "Question 0")
    assert {str(message.content) for message in stepped if message.type == "ai"} == {str(content[1:])}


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


@pytest.mark.parametrize("words", [5, 3_000])
def test_an_untidy_history_reaches_the_model_repaired(build, words):
    text = "word " * words
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    broken = {"name": "fetch", "args": '{"words": ' + text, "id": "broken", "error": None}
    last = calling("fetch", note=text).model_copy(update={"invalid_tool_calls": [broken]})
    history = [
        HumanMessage(["Look \ud800", image], name="ada"),
        ToolMessage("An orphan.", tool_call_id="gone"),
        calling("fetch", words=1),
        HumanMessage("Never mind."),
        last,
        ToolMessage([{"type": "text", "text": text}], tool_call_id=last.tool_calls[0]["id"]),
        ToolMessage(text, tool_call_id="broken", status="error"),
    ]
    agent, prompts = build(lambda messages: AIMessage("Done."), budget=4_000)
    agent.invoke({"messages": history})
    (prompt,) = prompts
    calls = [
        call for message in prompt if message.type == "ai" for call in message.tool_calls + message.invalid_tool_calls
    ]
    assert [call["id"] for call in calls] == [message.tool_call_id for message in prompt if message.type == "tool"]
    assert (prompt[-1].status, prompt[-1].tool_call_id) == ("error", "broken")
    assert len(str(prompt)) < 25_000


def test_a_context_that_belongs_to_another_list_is_recognised():
    mine, other = (LangChainTranslation([HumanMessage("Same."), AIMessage(text)]) for text in ("Mine.", "Other."))
    assert mine.owns([mine.sent(0), mine.sent(1)])
    assert not mine.owns([other.sent(0), other.sent(1)])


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


def responses_call(kind, call_id, size, standard):
    if kind == "computer_call":
        item, calls = {"action": {"type": "type", "text": "word " * size}}, []
    else:
        item = {"name": "run", "input": "word " * size}
        calls = [{"name": "run", "args": {"__arg1": item["input"]}, "id": call_id}]
    item |= {"type": kind, "id": f"item_{call_id}", "call_id": call_id}
    return AIMessage([{"type": "non_standard", "value": item} if standard else item], tool_calls=calls)


def responses_result(kind, call_id, size):
    if kind == "computer_call":
        screen = "data:image/png;base64," + "A" * 40_000
        return ToolMessage(screen, tool_call_id=call_id, additional_kwargs={"type": "computer_call_output"})
    return ToolMessage([{"type": "custom_tool_call_output", "output": "word " * size}], tool_call_id=call_id)


@pytest.mark.parametrize(("size", "budget"), [(5, 16_000), (9_000, 8_000), (9_000, 900)])
@pytest.mark.parametrize("standard", [False, True])
@pytest.mark.parametrize("kind", ["computer_call", "custom_tool_call"])
def test_a_computers_or_custom_tools_call_keeps_a_result_of_its_own_kind(build, kind, standard, size, budget):
    def item(message):
        block = message.content[0] if isinstance(message.content, list) else message.additional_kwargs
        return block.get("value", block)

    history = [
        HumanMessage("Go"),
        responses_call(kind, "interrupted", 5, standard),
        HumanMessage("Go on"),
        responses_call(kind, "answered", size, standard),
        responses_result(kind, "answered", size),
    ]
    agent, prompts = build(lambda messages: AIMessage("Done."), budget=budget)
    agent.invoke({"messages": history})
    exchange = [message for message in prompts[0] if message.type in ("ai", "tool")]
    rounds = list(zip(exchange[::2], exchange[1::2], strict=True))
    for call, result in rounds:
        assert (item(call)["type"], item(result)["type"]) == (kind, f"{kind}_output")
        assert item(call)["call_id"] == result.tool_call_id
        assert len(str(item(call))) < 5 * budget
    assert len(rounds) == 2 if size == 5 else rounds
    if kind == "computer_call":
        assert exchange[-1].content.startswith("data:image/png;base64,")
        assert "clipped" not in exchange[-1].content


def patch_call(call_id, size):
    operation = {"type": "update_file", "path": "a.py", "diff": "+ word\n" * size}
    return {"type": "apply_patch_call", "id": f"item_{call_id}", "call_id": call_id, "operation": operation}


def patch_result(call_id, size):
    return {"type": "apply_patch_call_output", "call_id": call_id, "status": "failed", "output": "word " * size}


@pytest.mark.parametrize("size", [5, 150, 9_000])
@pytest.mark.parametrize("version", ["v0", "responses/v1", "v1"])
def test_a_patch_stays_or_goes_with_its_result(build, version, size):
    def reply(*items):
        if version == "v0":
            return AIMessage("Patching.", additional_kwargs={"tool_outputs": list(items)})
        return AIMessage([{"type": "non_standard", "value": item} if version == "v1" else item for item in items])

    def items(message):
        blocks = message.content if isinstance(message.content, list) else []
        held = [block.get("value", block) for block in blocks] + message.additional_kwargs.get("tool_outputs", [])
        return [item for item in held if item["type"] != "text"]

    history = [HumanMessage("Go")]
    for number in range(6):
        history += [reply(patch_call(f"{number}", size)), HumanMessage([patch_result(f"{number}", size)])]
    history += [reply(patch_call("a", size), patch_call("interrupted", 5)), HumanMessage([patch_result("a", size)])]
    history.append(HumanMessage("Go on"))
    agent, prompts = build(lambda messages: AIMessage("Done."))
    agent.invoke({"messages": history})

    shown = [item for message in prompts[0] for item in items(message)]
    calls = [item for item in shown if item["type"] == "apply_patch_call"]
    results = [item for item in shown if item not in calls]
    assert [(item["type"], item["call_id"], item["status"]) for item in results] == [
        ("apply_patch_call_output", call["call_id"], "failed") for call in calls
    ]
    assert [call["call_id"] for call in calls[-2:]] == ["a", "interrupted"]
    assert all(call["operation"].keys() == {"type", "path", "diff"} for call in calls)
    assert len(str(shown)) < 6 * BUDGET


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (
            lambda id: {"type": "mcp_approval_request", "id": id, "name": "drop", "arguments": "{}"},
            lambda id: {"type": "mcp_approval_response", "approval_request_id": id, "approve": True},
        ),
        (
            lambda id: {"type": "tool_search_call", "call_id": id, "execution": "client", "arguments": {"q": "db"}},
            lambda id: {"type": "tool_search_output", "call_id": id, "execution": "client", "tools": [{"name": "a"}]},
        ),
    ],
)
def test_an_approval_or_a_search_stays_or_goes_with_its_result(build, call, result):
    history = [HumanMessage("Go")]
    agent, prompts = build(lambda messages: AIMessage("Done."))
    for id in "abcdefgh":
        history += [AIMessage([{"type": "text", "text": "word " * 200}, call(id)]), HumanMessage([result(id)])]
        agent.invoke({"messages": history})
        blocks = [block for message in prompts[-1] if isinstance(message.content, list) for block in message.content]
        shown = [block for block in blocks if block["type"] != "text"]
        kept = [id for id in "abcdefgh" if call(id) in shown]
        assert shown == [item for id in kept for item in (call(id), result(id))]
        assert id in kept
    assert "a" not in kept


def test_a_tools_failure_is_stored_as_one(build, client, name):
    call = calling("fetch", words=4)
    failure = ToolMessage("No route.", tool_call_id=call.tool_calls[0]["id"], status="error")
    agent, _ = build(lambda messages: AIMessage("Done."))
    agent.invoke({"messages": [HumanMessage("Go"), call, failure]}, {"configurable": {"thread_id": "t"}})
    assert client.conversation(f"{name}-t").search("route")[0].text == "[error] No route."


def test_a_count_that_sums_a_hosted_tools_passes_is_not_reported(build, client, name):
    search = {"type": "server_tool_call", "id": "s", "name": "web_search", "args": {}}
    usage = {"input_tokens": 500, "output_tokens": 0, "total_tokens": 500}
    agent, _ = build(lambda messages: AIMessage([search, {"type": "text", "text": "Found."}], usage_metadata=usage))
    agent.invoke({"messages": "Go"}, {"configurable": {"thread_id": "t"}})
    assert client.conversation(f"{name}-t").status().gauge.tokens < 300
