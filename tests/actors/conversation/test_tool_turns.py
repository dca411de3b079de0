"""No step that can wait takes the signed thinking from a tool turn, on the virtual clock."""

import pytest
import trio

from tests.simulation.rig import simulated, unpacked
from tests.support.shapes import Anthropic, assistant, text_of, user


async def tool_round(rig, n, words=()):
    """One more round of the turn, and a long pause. Returns how many seals the context then holds."""
    await rig.ask("context", "ann", wait=0)
    call = Anthropic().reply(None, [(f"c{n}", {})], thinking="Hm.", seal="sealed")
    [result] = Anthropic().results([(f"c{n}", "ok")])
    await rig.ask("append", "ann", messages=[*call, user([*result["content"], *words])])
    await trio.sleep(100)
    return text_of(unpacked((await rig.ask("context", "ann", wait=0)).messages)).count("sealed")


async def finish_turn(rig):
    await rig.ask("append", "ann", messages=Anthropic().reply("Done.", thinking="So.", seal="last"))
    await trio.sleep(100)
    return await rig.ask("status", "ann")


@pytest.mark.parametrize("words", [[], [{"type": "text", "text": "A reminder."}]])
@simulated(budget=4_000)
async def test_the_count_trigger_makes_one_job_and_steps_when_the_turn_ends(rig, words):
    await rig.ask("configure", "ann", policy={"max_messages": 10})
    await rig.say("ann", 9)
    assert [await tool_round(rig, n, words) for n in range(6)] == [1, 2, 3, 4, 5, 6]
    assert await rig.outcomes("ann") == [("count", "merged")]
    assert (await finish_turn(rig)).start > 9


@simulated()
async def test_idle_maintenance_waits_for_the_end_of_the_turn(rig):
    await rig.ask("configure", "ann", policy={"idle": 10})
    await rig.say("ann", 15)
    assert [await tool_round(rig, n) for n in range(2)] == [1, 2]
    assert await rig.outcomes("ann") == [("auto", "merged")]
    assert (await finish_turn(rig)).gauge.fill < 0.4


@simulated()
async def test_a_catch_up_memo_waits_for_the_end_of_the_turn(rig):
    rig.model.latency = lambda: 5
    await rig.say("ann", 31)
    assert [await tool_round(rig, n) for n in range(3)] == [1, 2, 3]
    assert await rig.outcomes("ann") == [("catch_up", "merged")]
    assert not (await finish_turn(rig)).gauge.degraded


@simulated()
async def test_compact_steps_all_the_same(rig):
    await rig.ask("append", "ann", messages=[user("Hello."), assistant("Hello."), user("Go.")])
    assert await tool_round(rig, 0) == 1
    assert (await rig.ask("compact", "ann")).outcome == "merged"
    assert "sealed" not in text_of(unpacked((await rig.ask("context", "ann")).messages))


@simulated()
async def test_an_idle_job_that_ends_during_a_tool_turn_takes_no_step(rig):
    await rig.ask("configure", "ann", policy={"idle": 10})
    await rig.say("ann", 14)
    await trio.sleep(2)
    rig.model.latency = lambda: 20
    await rig.say("ann", 3, words=1)
    await trio.sleep(12)
    assert (await rig.outcomes("ann"))[-1] == ("idle", "running")
    assert await tool_round(rig, 0) == 1
    assert (await finish_turn(rig)).gauge.fill < 0.4
