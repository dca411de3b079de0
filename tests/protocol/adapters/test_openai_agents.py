import asyncio
import dataclasses

import agents
import mcp.types
import openai
import pytest
from agents import Agent, OpenAIResponsesModel, RunConfig, Runner, SessionSettings, function_tool, handoff
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServer
from agents.run import ModelInputData
from agents.testing import ScriptedModel, assistant_message, function_call

from recentd.actors.compaction.tokens import count, count_message
from recentd.protocol import AsyncClient, CannotFit
from recentd.protocol.adapters import temporary
from recentd.protocol.adapters.openai_agents import RecentdSession
from recentd.protocol.messages import read
from recentd.scripts.testing.strict_provider import Reply, StrictProvider

BUDGET = 1_200

agents.set_tracing_disabled(True)


@function_tool
def fetch(words: int) -> str:
    """Fetches a page."""
    return "The river is wide. " * (words // 4)


class Archive(MCPServer):
    name = "archive"
    connect = cleanup = call_tool = list_prompts = get_prompt = None

    def __init__(self, description):
        super().__init__()
        self.tool = mcp.types.Tool(name="find", description=description, inputSchema={"type": "object"})

    async def list_tools(self, *_, **__):
        return [self.tool]


def fetching(number, words=200):
    return [function_call("fetch", {"words": words}, call_id=f"call_{number}", item_id=f"fc_{number}")]


def answering(number):
    return [assistant_message(f"Answer {number}", item_id=f"msg_{number}")]


def tokens(items):
    return sum(count_message(read(item)) for item in items)


def ids(items, kind):
    return [item["call_id"] for item in items if item.get("type") == kind]


@pytest.fixture
def session(daemon, name):
    return RecentdSession(name, AsyncClient(daemon.socket), budget=BUDGET)


@pytest.fixture(params=["run", "run_streamed"])
def ask(request, session):
    async def run(agent, text, session=session, **options):
        if request.param == "run":
            return await session.run(agent, text, max_turns=30, **options)
        result = session.run_streamed(agent, text, max_turns=30, **options)
        async for _ in result.stream_events():
            pass
        return result

    return lambda *given, **options: asyncio.run(run(*given, **options))


def test_items_are_added_read_popped_and_cleared(session):
    items = [{"role": ["user", "assistant"][number % 2], "content": f"{number} " * 50} for number in range(30)]

    async def main():
        assert isinstance(session, agents.Session)
        await session.clear_session()
        assert (await session.get_items(3), await session.pop_item(), await session.get_items()) == ([], None, [])
        await session.add_items(items)
        assert tokens(await session.get_items()) <= BUDGET < tokens(items)
        assert [await session.get_items(limit) for limit in (0, 2, 99, -1)] == [[], items[-2:], items, items]
        assert await asyncio.gather(session.pop_item(), session.pop_item()) in (items[-2:], items[:-3:-1])
        assert await session.get_items(1) == [items[-3]]
        await session.clear_session()
        assert await session.get_items() == []
        assert (await session.conversation.context()).budget == BUDGET

    asyncio.run(main())


def test_the_runner_gets_a_fitted_history_and_every_item_is_stored_once(session, chat, caplog):
    model = ScriptedModel(step for number in range(10) for step in (fetching(number), answering(number)))

    async def main():
        for number in range(10):
            await Runner.run(Agent("a", model=model, tools=[fetch]), f"Question {number}", session=session)

    asyncio.run(main())
    stored = [entry.message for entry in chat.entries()]
    assert len(stored) == 40
    assert caplog.text.count("can exceed the budget") == 1
    assert tokens(stored) > 2 * BUDGET
    assert all(tokens(call.input[:-1]) <= BUDGET for call in model.calls[::2])
    assert all(ids(call.input, "function_call") == ids(call.input, "function_call_output") for call in model.calls)


def test_a_long_run_and_a_huge_input_fit(ask, chat, caplog):
    model = ScriptedModel([*map(fetching, range(12)), answering(0), answering(1)])
    agent = Agent("a", model=model, tools=[fetch])
    ask(agent, "Survey the river.")
    ask(agent, "A long question. " * 2_000)
    for call in model.calls:
        assert tokens(call.input) <= BUDGET
        assert "Survey the river." in read(call.input[0]).text
        assert ids(call.input, "function_call") == ids(call.input, "function_call_output")
    assert "A long question." in read(model.last_call.input[-1]).text
    stored = [entry.message for entry in chat.entries()]
    assert (len(stored), stored[-2]["content"]) == (28, "A long question. " * 2_000)
    assert "can exceed the budget" not in caplog.text


def test_an_ordinary_run_is_fitted_by_the_sessions_own_window(ask, session, monkeypatch):
    monkeypatch.delattr(RecentdSession, "_fit_in_temporary")
    model = ScriptedModel(step for number in range(8) for step in (fetching(number), answering(number)))
    for number in range(8):
        ask(Agent("a", model=model, tools=[fetch]), f"Question {number}")
        assert f"Question {number}" in str(model.calls[-2].input[-1])
    assert max(tokens(call.input) for call in model.calls) <= BUDGET


def test_the_filter_does_not_bring_back_what_a_handoff_removed(ask, client):
    second = ScriptedModel([fetching(1, words=8_000), answering(1)])
    transfer = handoff(Agent("b", model=second, tools=[fetch]), input_filter=remove_all_tools)
    first = ScriptedModel([fetching(0), [function_call(transfer.tool_name, {}, call_id="transfer", item_id="fc_t")]])
    ask(Agent("a", model=first, tools=[fetch], handoffs=[transfer]), "Go")
    assert [ids(call.input, "function_call") for call in second.calls] == [[], ["call_1"]]
    assert tokens(second.last_call.input) <= BUDGET
    assert client.list("agents-scratch-") == []


def test_the_agent_can_search_its_own_past(session, ask):
    search = [function_call("search_history", {"query": "locker"}, call_id="s", item_id="fc_s")]
    model = ScriptedModel([answering(0), search, answering(1)])
    agent = Agent("a", model=model, tools=session.tools())
    ask(agent, "My locker code is 4711.")
    ask(agent, "What was the code?")
    assert "4711" in model.last_call.input[-1]["output"]


def test_the_callers_own_filter_runs_first_and_its_result_is_fitted(session):
    def add_notes(call):
        return ModelInputData([*call.model_data.input, {"role": "user", "content": "A note. " * 2_000}], "Be kind.")

    model = ScriptedModel([answering(0)])
    asyncio.run(session.run(Agent("a", model=model), "Go", run_config=RunConfig(call_model_input_filter=add_notes)))
    assert "A note." in read(model.last_call.input[-1]).text
    assert tokens(model.last_call.input) <= BUDGET


@pytest.mark.parametrize("part", ["instructions", "tools", "mcp_servers", "handoffs", "output_type"])
def test_instructions_and_schemas_count_toward_the_budget(ask, part):
    text = "Fetch a page from the archive. " * 70
    parts = {
        "instructions": text,
        "tools": [
            dataclasses.replace(fetch, description=text),
            dataclasses.replace(fetch, name="off", description=text, is_enabled=False),
        ],
        "mcp_servers": [Archive(text)],
        "handoffs": [Agent("b", handoff_description=text)],
        "output_type": dataclasses.make_dataclass("Verdict", [], namespace={"__doc__": text}),
    }
    model = ScriptedModel([[assistant_message('{"response": {}}')]])
    ask(Agent("a", model=model, **{part: parts[part]}), "A long question. " * 200)
    assert tokens(model.last_call.input) + count(text) <= BUDGET


def test_an_agent_that_left_no_room_does_not_block_the_next(ask):
    model = ScriptedModel([answering(0), answering(1)])
    ask(Agent("a", model=model), "Go")
    with pytest.raises(CannotFit):
        ask(Agent("a", model=model, instructions="Be brief. " * 1_000), "Go")
    assert ask(Agent("a", model=model), "Go").final_output == "Answer 1"


def test_a_new_session_object_keeps_the_overhead_that_was_counted(daemon, chat):
    def session():
        return RecentdSession(chat.name, AsyncClient(daemon.socket), overhead=100)

    asyncio.run(session().run(Agent("a", model=ScriptedModel([answering(0)]), tools=[fetch]), "Go"))
    counted = chat.configure().overhead
    asyncio.run(session().get_items())
    assert chat.configure().overhead == counted > 100


def test_a_run_sweeps_up_after_a_killed_process(ask, client, monkeypatch):
    client.conversation(temporary.temporary_name("agents-scratch-")).append({"role": "user", "content": "A secret"})
    monkeypatch.setattr(temporary, "ABANDONED_SECONDS", -1)
    ask(Agent("a", model=ScriptedModel([answering(0)])), "Go")
    assert client.list("agents-scratch-") == []


@pytest.mark.parametrize("in_place", [False, True])
def test_what_the_callers_filter_removes_stays_removed(ask, session, in_place):
    def without_images(call):
        items = call.model_data.input if in_place else [dict(item) for item in call.model_data.input]
        for item in items:
            if isinstance(item.get("content"), list):
                item["content"] = [part for part in item["content"] if part["type"] != "input_image"]
        return ModelInputData(items, None)

    content = [{"type": "input_text", "text": "Look."}, {"type": "input_image", "file_id": "secret", "detail": "low"}]
    model = ScriptedModel([fetching(0), answering(0), answering(1)])
    for given in ([{"role": "user", "content": content}], "Again"):
        ask(Agent("a", model=model, tools=[fetch]), given, run_config=RunConfig(call_model_input_filter=without_images))
    assert [("Look." in str(call.input), "secret" in str(call.input)) for call in model.calls] == [(True, False)] * 3


def test_reasoning_ids_that_the_runner_omits_stay_omitted_in_the_sessions_own_window(ask, session, monkeypatch):
    monkeypatch.delattr(RecentdSession, "_fit_in_temporary")
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    reply = {"type": "message", "role": "assistant", "content": "Hi."}
    asyncio.run(session.add_items([{"role": "user", "content": "Hello"}, thought, reply]))
    model = ScriptedModel([answering(0)])
    ask(Agent("a", model=model), "Go", run_config=RunConfig(reasoning_item_id_policy="omit"))
    assert model.last_call.input[1] == {"type": "reasoning", "summary": []}


@pytest.mark.parametrize("given_to", ["session", "run"])
def test_a_limit_in_the_session_settings_is_honoured(ask, daemon, name, given_to):
    settings = SessionSettings(limit=2)
    session = RecentdSession(name, AsyncClient(daemon.socket), session_settings={"session": settings}.get(given_to))
    model = ScriptedModel(map(answering, range(3)))
    for number in range(3):
        config = RunConfig(session_settings={"run": settings}.get(given_to))
        ask(Agent("a", model=model), f"Question {number}", session, run_config=config)
    assert [read(item).text for item in model.last_call.input] == ["Question 1", "Answer 1", "Question 2"]
    assert len(asyncio.run(session.get_items())) == {"session": 2, "run": 6}[given_to]


@pytest.mark.parametrize("streamed", [False, True])
def test_the_providers_count_corrects_the_daemons(session, streamed):
    async def main(url):
        async with openai.AsyncOpenAI(base_url=url, api_key="none") as llm:
            agent = Agent("a", model=OpenAIResponsesModel("strict", llm))
            for number in range(10):
                if streamed:
                    async for _ in session.run_streamed(agent, f"Question {number}").stream_events():
                        pass
                else:
                    await session.run(agent, f"Question {number}")
        return await session.conversation.status()

    with StrictProvider(Reply(text="The river is wide. " * 25), window=BUDGET, token_ratio=1.6) as provider:
        assert asyncio.run(main(provider.url)).scale == pytest.approx(1.6, abs=0.15)


def test_a_new_session_recalls_from_its_owners_alone(ask, daemon, name):
    model = ScriptedModel(map(answering, range(3)))
    turns = [("ada", "My locker code is 4711."), ("ada", "What is my locker code?"), ("bo", "What is my locker code?")]
    for number, (person, text) in enumerate(turns):
        session = RecentdSession(f"{name}-{number}", AsyncClient(daemon.socket), owner=name + person)
        ask(Agent("a", model=model), text, session)
    assert ["4711" in str(call.input) for call in model.calls[1:]] == [True, False]


@pytest.mark.parametrize("filtered", [False, True])
def test_text_that_is_redacted_during_a_run_does_not_come_back_from_the_runner(ask, chat, filtered):
    @function_tool
    def forget() -> str:
        chat.redact("Zanzibar")
        return "Forgotten."

    def reword(call):
        first, *rest = call.model_data.input
        return ModelInputData([{"role": "user", "content": first["content"] + " Please."}, *rest], None)

    model = ScriptedModel([[function_call("forget", {}, call_id="f")], answering(0)])
    config = RunConfig(call_model_input_filter=reword if filtered else None)
    ask(Agent("a", model=model, tools=[forget]), "Forget that I live in Zanzibar.", run_config=config)
    assert ["Zanzibar" in str(call.input) for call in model.calls] == [True, False]
