"""Stubs in place of old tool results."""

import re

import pytest
import trio
from msgspec.structs import replace

from recentd.actors.compaction import plan
from recentd.protocol import Client
from recentd.scripts.testing.validator import Validator
from tests.simulation.rig import simulated
from tests.support.inline_conversation import Bench
from tests.support.shapes import SHAPES, Anthropic, Chat, assistant, dialogue, system, text_of, user


def test_masking_names_each_seq_calls_no_model_and_loses_nothing(start_daemon, llm):
    with Client(start_daemon(llm_url=llm.url, llm_model="m").socket) as client:
        chat = client.conversation("masked")
        chat.configure(budget=6_000)
        history = [user("Read the pages.")]
        chat.append(history)
        for n in range(12):
            page = f"Page {n}." + " text" * 400 + f" End of page {n}."
            history += [*Chat().reply(None, [(f"c{n}", {})]), *Chat().results([(f"c{n}", page)])]
            context = chat.turn(history[-2:])

        stubs = {
            message["tool_call_id"]: int(found[1])
            for message in context.messages
            if (found := re.fullmatch(r"\[left out; message seq (\d+) has this result]", message["content"] or ""))
        }
        assert len(stubs) >= 5
        assert all(history[seq - 1]["tool_call_id"] == id for id, seq in stubs.items())
        assert (len(context.messages), context.messages[-2:]) == (len(history), history[-2:])
        assert (llm.count, chat.jobs(), context.degraded) == (0, [], False)

        assert chat.compact() == "merged"
        prompts = "".join(request.prompt for request in llm.requests)
        assert all(history[seq - 1]["content"] in prompts for seq in stubs.values())
        assert "left out" not in prompts + text_of(chat.context().messages)
        assert [entry.message for entry in chat.entries()] == history


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("start", [[assistant("Hi!"), user("Read the pages.")], [assistant("Hi!")], []])
def test_tool_rounds_are_masked_whatever_comes_first(bench_store, shape, start):
    bench, history = Bench(bench_store, budget=8_000), [system(), *start]
    bench.append(history)
    for n in range(20):
        round = [*shape().reply(None, [(f"c{n}", {})]), *shape().results([(f"c{n}", f"Page {n}." + " text" * 600)])]
        history += round
        bench.append(round)
        assert not Validator(history).faults(bench.context().messages, 8_000)
    assert "left out; message seq" in text_of(bench.context().messages)
    assert bench.reloaded().window == bench.window


@pytest.mark.parametrize("thinking", [None, "Let me read the next page."])
@simulated(budget=30_000)
async def test_the_summary_is_ready_before_masking_runs_out(rig, thinking):
    rig.model.latency = lambda: 2
    await rig.ask("append", "ann", messages=[system(), user("Read the pages.")])
    for n in range(140):
        call = Anthropic().reply(rig.text("ann", 40), [(f"c{n}", {"page": n})], thinking, seal="s" * 400)
        began = trio.current_time()
        context = await rig.ask("turn", "ann", messages=call + Anthropic().results([(f"c{n}", rig.text("ann", 2_200))]))
        assert trio.current_time() - began < 1, f"turn {n} waited"
        assert not context.degraded
        await trio.sleep(1)  # the agent's own model
    assert set(await rig.outcomes("ann")) - {("auto", "running")} == {("auto", "merged")}


def test_past_the_budget_stubs_are_preferred_to_a_gap(bench_store):
    bench = Bench(bench_store, budget=8_000)
    bench.append([user("Read the pages.")])
    for n, words in enumerate([1_500, 1_500, 1_500, 4_000]):
        bench.append([*Chat().reply(None, [(f"c{n}", {})]), *Chat().results([(f"c{n}", " text" * words)])])
    assert text_of(bench.context().messages).count("left out") == 3
    assert not bench.context().degraded


def test_stepping_ends_even_if_a_rule_makes_no_progress(bench_store, monkeypatch):
    bench = Bench(bench_store, budget=1_000)
    bench.append(dialogue(20))
    full = replace(bench.window, step_due=True)
    monkeypatch.setattr(plan, "_step_once", replace)
    assert plan.settled(full) is full
