"""When compression keeps failing, on the virtual clock."""

import itertools

import pytest
import trio

from recentd.actors.compaction import plan
from recentd.actors.compaction.backoff import DEAD_LETTER_DELAY
from recentd.actors.supervisor import actor as supervisor
from recentd.protocol.errors import SummaryFailed
from recentd.storage.changes import BackoffNote, Change
from tests.simulation.fakes import MARK, Injected
from tests.simulation.invariants import check_context
from tests.simulation.rig import simulated, unpacked


def family(request):
    return MARK.search(request.user)[1] if MARK.search(request.user) else None


async def make_a_dead_letter(rig):
    rig.model.script(then="refusal")
    await rig.say("ann", 14)
    await rig.until(lambda: rig.seen("dead_letter"))
    rig.model.script()
    rig.model.requests.clear()


@simulated()
async def test_one_429_is_retried_and_loses_nothing(rig):
    rig.model.script("retry_after")
    said = await rig.say("ann", 14)
    await rig.until(lambda: rig.seen("job_merged"))
    first, second = rig.model.requests
    assert first.user == second.user and second.time - first.time >= 20
    assert await rig.outcomes("ann") == [("auto", "merged")] and await rig.history("ann") == said
    assert rig.status().breaker.state == "closed"


@pytest.mark.parametrize("fault", ["server_error", "empty"])
@simulated()
async def test_a_failed_job_changes_nothing_and_one_backup_follows_by_itself(rig, fault):
    await rig.say("ann", 4)
    await rig.ask("compact", "ann")
    memo = (await rig.ask("status", "ann")).memo
    rig.model.script(*[fault] * 3)
    await rig.say("ann", 12)
    before = await rig.ask("context", "ann")
    await rig.until(lambda: rig.seen("job_failed"))
    assert await rig.ask("context", "ann") == before and (await rig.ask("status", "ann")).memo == memo
    await trio.sleep(300)
    assert len(rig.seen("job_merged")) == 2
    assert (await rig.outcomes("ann"))[1:] == [("auto", "failed"), ("backup", "merged")]


@simulated()
async def test_a_failed_compact_is_followed_by_a_backup_too(rig):
    rig.model.script(*["refusal"] * 3)
    await rig.say("ann", 6)
    with pytest.raises(SummaryFailed, match="refused"):
        await rig.ask("compact", "ann")
    await trio.sleep(30)
    assert await rig.outcomes("ann") == [("compact", "failed"), ("backup", "merged")]


@pytest.mark.parametrize("backup", [[], [("backup", "cancelled")]], ids=["due", "running"])
@simulated()
async def test_a_compact_that_succeeds_cancels_the_backup_and_clears_the_count(rig, backup):
    rig.model.script(*["empty"] * 3, *["hang"] * len(backup))
    await rig.say("ann", 14)
    await rig.until(lambda: rig.seen("job_failed") and len(rig.model.requests) == 3 + len(backup))
    assert (await rig.ask("status", "ann")).failures == 1
    assert (await rig.ask("compact", "ann")).outcome == "merged"
    await trio.sleep(300)
    await rig.restart()
    assert await rig.outcomes("ann") == [("auto", "failed"), *backup, ("compact", "merged")]
    assert (await rig.ask("status", "ann")).failures == 0


@pytest.mark.parametrize(("op", "fields"), [("rewind", {"seq": 12}), ("rewind", {"seq": 0}), ("delete", {})])
@simulated()
async def test_a_backup_is_moot_once_its_range_is_gone_even_if_the_same_text_returns(rig, op, fields):
    rig.model.script(*["empty"] * 3)
    said = await rig.say("ann", 14)
    await rig.until(lambda: rig.seen("job_failed"))
    rig.model.latency = lambda: 30
    await rig.until(lambda: len(rig.model.requests) == 4)

    rig.model.script(then="hang")
    calls = [
        await rig.send(op, "ann", **fields),
        await rig.send("append", "ann", messages=said[fields.get("seq", 0) :]),
    ]
    for call in calls:
        await call.result()
    await trio.sleep(60)
    assert await rig.history("ann") == said and (await rig.ask("status", "ann")).memo is None
    assert rig.seen("job_cancelled" if op == "delete" else "job_moot")[0].details["kind"] == "backup"


@pytest.mark.parametrize("fate", ["refuse", "bug"])
@simulated()
async def test_a_commit_that_fails_by_any_exception_is_reported_as_failed_and_counts(rig, fate):
    rig.disk.on_commit = lambda writes: fate if any(isinstance(w, Change) and w.memo for w in writes) else "ok"
    said = await rig.say("ann", 6)
    with pytest.raises(SummaryFailed):
        await rig.ask("compact", "ann")
    status = await rig.ask("status", "ann")
    assert (status.memo, status.failures) == (None, 1) and await rig.outcomes("ann") == [("compact", "failed")]
    assert unpacked((await rig.ask("context", "ann")).messages) == said
    await rig.until(lambda: rig.seen("dead_letter"))
    assert not rig.seen("job_merged")


@simulated()
async def test_a_bug_in_merging_ends_as_a_dead_letter_and_not_in_endless_requests(rig):
    def broken(window):
        raise Injected

    rig.patch.setattr(plan, "compacted", broken)
    await rig.ask("configure", "ann", policy={"idle": 1, "max_messages": 4})
    rig.model.script("hang")
    await rig.say("ann", 6)
    await trio.sleep(2)
    await rig.restart()
    await trio.sleep(600)
    assert rig.seen("dead_letter") and len(rig.model.requests) == 1 + 5


@simulated()
async def test_five_failures_make_a_dead_letter_that_survives_a_restart_and_one_more_message(rig):
    await make_a_dead_letter(rig)
    assert [outcome for _, outcome in await rig.outcomes("ann")] == ["failed"] * 5
    await rig.restart(abrupt=True)
    await rig.say("ann", 2)
    await rig.skip(DEAD_LETTER_DELAY - 100)
    status = await rig.ask("status", "ann")
    assert status.dead_letter and "refused" in status.waiting_for and not rig.model.requests
    assert rig.status().breaker.state == "closed"


@pytest.mark.parametrize("how", ["an hour", "compact", "rewind", "much more"])
@simulated()
async def test_a_dead_letter_is_reopened_by(rig, how):
    await make_a_dead_letter(rig)
    match how:
        case "an hour":
            await rig.skip(DEAD_LETTER_DELAY)
        case "compact":
            await rig.ask("compact", "ann")
        case "rewind":
            await rig.ask("rewind", "ann", seq=12)
            await rig.say("ann", 2)
        case "much more":
            await rig.say("ann", 20)
    await rig.until(lambda: rig.seen("job_merged"), within=10)
    assert not (await rig.ask("status", "ann")).dead_letter


@pytest.mark.parametrize("fate", ["refuse", "bug"])
@simulated()
async def test_backoff_state_that_cannot_be_saved_holds_up_no_request(rig, fate):
    rig.disk.on_commit = lambda writes: fate if BackoffNote in map(type, writes) else "ok"
    rig.model.script(then="refusal")
    said = await rig.say("ann", 14)
    await rig.until(lambda: rig.status().counters["failed_commits"])
    assert (await rig.ask("status", "ann")).failures == 1
    said += await rig.say("ann", 2)
    assert unpacked((await rig.ask("context", "ann")).messages) == said


@simulated(budget=200)
async def test_1000_conversations_and_a_dead_endpoint_make_one_call_a_period_and_all_catch_up(rig):
    names = [f"ann{number}" for number in range(1_000)]
    rig.model.script(then="server_error")

    async def everyone_talks(who, count):
        async with trio.open_nursery() as nursery:
            for name in who:
                nursery.start_soon(rig.say, name, count, 30)

    await everyone_talks(names, 8)
    await trio.sleep(120)
    assert len(rig.model.requests) < 8 + 10  # those in flight together, then 1, 2, 4 ... seconds apart
    rig.model.requests.clear()
    for talkers in ([], names[:100], [], names[100:200]):
        await everyone_talks(talkers, 2)
        await trio.sleep(150)
    assert 8 <= len(rig.model.requests) <= 13
    assert all(later.time - earlier.time >= 48 for earlier, later in itertools.pairwise(rig.model.requests))
    assert len({request.user for request in rig.model.requests}) >= 4, "the probe is not taken in turn"
    assert rig.status().levels["running_jobs"] <= 2

    rig.model.script()
    rig.model.requests.clear()
    await rig.until(lambda: len(rig.seen("job_merged")) == len(names))
    assert len(rig.model.requests) == len(names) and rig.model.most_in_flight == 8
    assert not rig.seen("dead_letter") and not any(gauge.degraded for gauge in rig.status().live)


@simulated()
async def test_the_breaker_and_the_endpoints_retry_after_survive_a_restart(rig):
    rig.model.script("retry_after")
    await rig.say("ann", 14)
    await trio.sleep(2)
    await rig.restart(abrupt=True)
    assert rig.status().breaker.state == "open"
    await rig.until(lambda: rig.seen("job_merged"))
    assert rig.model.requests[1].time - rig.model.requests[0].time >= 20


@pytest.mark.parametrize(("fault", "dead_letters"), [("server_error", ["ann"]), ("rate_limit", [])])
@simulated()
async def test_a_request_that_keeps_failing_while_others_succeed_is_its_own_fault_unless_throttled(
    rig, fault, dead_letters
):
    rig.model.behave = lambda request: fault if family(request) == "ann" else "ok"
    await rig.say("ann", 14)
    for number in range(40):
        await rig.say(f"bo{number}", 14)
        await trio.sleep(5)
    await trio.sleep(70)
    assert [event.conversation for event in rig.seen("dead_letter")] == dead_letters
    assert len(rig.seen("job_merged")) == 40


@pytest.mark.parametrize("count", [1, 3])
@simulated()
async def test_the_budget_holds_by_full_message_size_whatever_the_count(rig, count):
    rig.model.script(then="server_error")
    said = await rig.say("ann", count, words=20_000)
    check_context(await rig.ask("context", "ann"), said, rig.model)
    assert await rig.history("ann") == said


@simulated()
async def test_memory_stays_bounded_while_the_model_is_down(rig):
    rig.model.script(then="server_error")
    for _ in range(50):
        await rig.say("ann", 10, words=200)
        await trio.sleep(1)
        assert rig.actors.supervisor.live["ann"].size < 10_000


@simulated(llm_input_tokens=1_000)
async def test_what_the_hard_cap_took_out_is_summarised_later_and_degraded_clears(rig):
    rig.model.script(then="server_error")
    said = []
    for _ in range(10):
        said += await rig.say("ann", 20)
        check_context(context := await rig.ask("context", "ann"), said, rig.model)
    assert context.degraded and (await rig.ask("status", "ann")).pending

    await rig.restart(abrupt=True)
    rig.model.script()
    await rig.until(lambda: rig.seen("job_merged"))
    check_context(context := await rig.ask("context", "ann", wait=0), said, rig.model)
    assert not context.degraded


@pytest.mark.parametrize("backlogs", [1, 6])
@simulated(llm_input_tokens=1_000, llm_concurrency=1)
async def test_huge_backlogs_do_not_starve_the_others_of_slots(rig, backlogs):
    for number in range(backlogs):
        await rig.say(f"ann{number}", 300, words=200)
    await trio.sleep(2)
    await rig.say("bo", 30, words=30)
    await rig.until(lambda: any(event.conversation == "bo" for event in rig.seen("job_merged")))
    for number in range(backlogs):
        assert (await rig.ask("status", f"ann{number}")).covered < 100
    await rig.until(lambda: not rig.status().levels["running_jobs"] + rig.status().levels["waiting_jobs"], 3_000)
    assert not any(gauge.degraded for gauge in rig.status().live)


@simulated(llm_concurrency=1)
async def test_a_slow_model_with_a_long_line_fails_no_job_and_serves_the_urgent_first(rig):
    rig.model.latency = lambda: 30
    for number in range(20):
        await rig.say(f"ann{number}", 14)
    await rig.say("bo", 18)
    await rig.until(lambda: len(rig.seen("job_merged")) == 21, within=700)
    assert [family(request) for request in rig.model.requests].index("bo") <= 3
    assert len(rig.model.requests) == 21 and not rig.seen("job_failed")


@simulated(llm_concurrency=1)
async def test_a_caller_waits_for_a_job_that_is_still_in_line(rig):
    for number in range(10):
        await rig.say(f"ann{number}", 14)
    assert not (await rig.ask("turn", "bo", messages=rig.messages("bo", 30))).degraded


@simulated()
async def test_close_suspends_catching_up_until_the_next_use(rig):
    rig.model.script("hang")
    await rig.say("ann", 30)
    await trio.sleep(1)
    await rig.ask("close", "ann")
    await rig.restart()
    await rig.history("ann")
    await rig.skip(supervisor.IDLE_SECONDS)
    assert len(rig.model.requests) == 1
    assert not (await rig.ask("context", "ann")).degraded
