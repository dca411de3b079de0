"""Crashes, idleness and a failing disk, on the virtual clock."""

import pytest
import trio

from recentd.actors.supervisor import actor as supervisor
from recentd.protocol.errors import Conflict, Internal, StorageFailed, Unavailable
from tests.simulation.invariants import check_status
from tests.simulation.rig import simulate, simulated, unpacked


async def crash(rig, name):
    with pytest.raises(Internal):
        await rig.ask("crash", name)


async def shown(rig, name):
    return unpacked((await rig.ask("context", name, wait=0)).messages)


@simulated()
async def test_a_crash_fails_only_its_own_callers_and_leaves_another_conversations_request_alone(rig):
    rig.model.latency = lambda: 5
    await rig.say("ann", 14)
    said = await rig.say("bo", 6)
    compact = await rig.send("compact", "bo")
    await trio.sleep(1)
    crashing, queued = await rig.send("crash", "bo"), await rig.send("context", "bo")
    for call in (crashing, compact):
        with pytest.raises(Internal):
            await call.result()
    assert unpacked((await queued.result()).messages) == said
    await trio.sleep(10)
    assert await rig.outcomes("ann") == [("auto", "merged")] and rig.model.dropped == 1


@pytest.mark.parametrize("crashes", [1, 2, supervisor.MAX_RESTARTS])
@simulated()
async def test_a_crashed_conversation_resumes_its_backlog_by_itself(rig, crashes):
    rig.model.script(then="hang")
    await rig.say("ann", 30)
    for _ in range(crashes):
        await trio.sleep(1)
        await crash(rig, "ann")
    rig.model.script()
    await rig.until(lambda: rig.seen("job_merged"), within=supervisor.RESTART_SECONDS + 5)


@simulated()
async def test_a_conversation_that_keeps_crashing_rests_and_then_serves_again(rig):
    said = await rig.say("ann", 2)
    for _ in range(supervisor.MAX_RESTARTS):
        await crash(rig, "ann")
    with pytest.raises(Internal, match="rests"):
        await rig.ask("context", "ann")
    assert await rig.say("bo", 2) == await shown(rig, "bo")
    await trio.sleep(supervisor.RESTART_SECONDS)
    assert await shown(rig, "ann") == said


@simulated()
async def test_an_idle_conversation_exits_unless_it_has_a_job_and_is_reloaded_on_demand(rig):
    rig.model.script("hang", "hang", "hang")
    said = await rig.say("ann", 2)
    await rig.say("bo", 14)
    rig.model.latency = lambda: 100
    await trio.sleep(supervisor.IDLE_SECONDS + 10)
    assert list(rig.actors.supervisor.live) == ["bo"]
    assert await shown(rig, "ann") == said


@simulated()
async def test_the_least_recently_used_leave_when_memory_is_short(rig):
    rig.patch.setattr(supervisor, "MAX_LIVE_BYTES", 3.5 * supervisor.ACTOR_BYTES)
    said = [await rig.say(f"ann{number}", 2) for number in range(10)]
    await trio.sleep(10)
    assert list(rig.actors.supervisor.live) == ["ann7", "ann8", "ann9"]
    assert [await shown(rig, f"ann{number}") for number in range(10)] == said


@simulated()
async def test_shutdown_answers_every_waiting_caller(rig):
    rig.model.script(then="hang")
    turn = await rig.send("turn", "ann", messages=rig.messages("ann", 30), wait=3_600)
    compact = await rig.send("compact", "ann")
    await trio.sleep(1)
    await rig.restart()
    assert (await turn.result()).degraded
    with pytest.raises(Unavailable):
        await compact.result()


@simulated()
async def test_a_full_mailbox_makes_callers_wait_and_keeps_their_order(rig):
    said = rig.messages("ann", 600, words=0)
    await rig.ask("configure", "ann", policy={"budget": 32_000})
    calls = [await rig.send("append", "ann", messages=[message]) for message in said]
    assert [(await call.result()).seq for call in calls] == list(range(1, 601))


@pytest.mark.parametrize("fate", ["refuse", "bug"])
@simulated()
async def test_a_failed_write_is_not_acknowledged_reads_go_on_and_writes_resume(rig, fate):
    said = await rig.say("ann", 4)
    rig.disk.on_commit = lambda writes: fate
    for op, fields in [("append", {"messages": said}), ("rewind", {"seq": 2}), ("delete", {})]:
        with pytest.raises(StorageFailed):
            await rig.ask(op, "ann", **fields)
        assert await shown(rig, "ann") == await rig.history("ann") == rig.stored("ann") == said
    unknown = [await rig.send("context", "nobody") for _ in range(2)]
    assert [(await call.result()).messages for call in unknown] == [[], []]
    await rig.restart()
    assert await shown(rig, "ann") == said
    assert sum(record.getMessage() == "cannot write" for record in rig.logs) == 1

    rig.disk.mend()
    assert said + await rig.say("ann", 2) == await shown(rig, "ann")


@simulated()
async def test_after_a_failure_that_took_effect_memory_matches_the_disk_and_the_key_stores_once(rig):
    said = await rig.say("ann", 2)
    more = rig.messages("ann", 2)
    rig.disk.on_commit = lambda writes: "lie"
    with pytest.raises(StorageFailed):
        await rig.ask("append", "ann", messages=more, key="k")
    assert await shown(rig, "ann") == rig.stored("ann") == said + more
    rig.disk.mend()
    assert (await rig.ask("append", "ann", messages=more, key="k")).seq == 4


@simulated()
async def test_a_disk_that_fails_for_long_makes_no_dead_letter_and_no_model_call(rig):
    await rig.say("ann", 30)
    rig.disk.on_commit = lambda writes: "refuse"
    await trio.sleep(600)
    assert len(rig.model.requests) <= 1 and len(rig.seen("job_failed")) < 600 / 8 + 4
    rig.disk.mend()
    await rig.until(lambda: rig.seen("job_merged"), within=15)


@pytest.mark.parametrize("seed", range(6))
def test_a_job_that_is_stopped_as_it_starts_is_recorded_as_cancelled(seed):
    async def scenario(rig):
        await rig.send("append", "ann", messages=rig.messages("ann", 14))
        await rig.ask("close", "ann")
        await rig.restart()
        assert await rig.outcomes("ann") == [("auto", "cancelled")]

    simulate(scenario, seed)


@pytest.mark.parametrize("seed", range(6))
def test_appends_that_race_the_commit_of_a_memo_leave_both_on_disk(seed):
    async def scenario(rig):
        said = await rig.say("ann", 14)
        while not rig.seen("job_merged"):
            said += await rig.say("ann", 1, words=0)
            await trio.sleep(0.01)
        await rig.restart(abrupt=True)
        status = await rig.ask("status", "ann")
        check_status(status, said, rig.model)
        assert status.covered >= 14 and await rig.history("ann") == said and (await shown(rig, "ann"))[-1] == said[-1]

    simulate(scenario, seed)


@simulated()
async def test_a_key_stores_once_after_compaction_and_a_restart_and_only_for_the_same_content(rig):
    first = rig.messages("ann", 2)
    await rig.ask("append", "ann", messages=first, key="one")
    said = first + await rig.say("ann", 6)
    assert (await rig.ask("compact", "ann")).outcome == "merged"
    await rig.restart(abrupt=True)
    assert (await rig.ask("append", "ann", messages=first, key="one")).seq == 2
    with pytest.raises(Conflict):
        await rig.ask("append", "ann", messages=first[:1], key="one")
    assert (await rig.ask("append", "ann", messages=first, key="two")).seq == 10
    assert await rig.history("ann") == said + first


@simulated()
async def test_close_succeeds_on_a_refusing_disk_with_a_summary_pending(rig):
    rig.model.script(then="hang")
    said = await rig.say("ann", 14)
    await trio.sleep(1)
    rig.disk.on_commit = lambda writes: "refuse"
    await rig.ask("close", "ann")
    assert (rig.model.dropped, await shown(rig, "ann")) == (1, said)
