"""What summaries do to a conversation, on the virtual clock."""

import pytest
import trio

from recentd.storage.changes import MAX_JOB_RECORDS
from tests.simulation.invariants import check_context, check_status
from tests.simulation.rig import simulated, unpacked
from tests.support.summarizer_fakes import tool_round, user


async def settle(rig):
    await trio.sleep(0.2)
    await rig.until(lambda: not rig.status().levels["running_jobs"])


@simulated()
async def test_after_100_compactions_there_is_one_bounded_memo_and_a_bounded_number_of_records(rig):
    said = []
    for _ in range(MAX_JOB_RECORDS + 5):
        said += await rig.say("ann", 4, words=10)
        assert (await rig.ask("compact", "ann")).outcome == "merged"
    context, status = await rig.ask("context", "ann"), await rig.ask("status", "ann")
    check_context(context, said, rig.model)
    check_status(status, said, rig.model)
    assert not context.degraded and str(unpacked(context.messages)).count("Memo number") == 1
    assert context.tokens - status.parts["words"] < 400 and await rig.history("ann") == said
    assert len(await rig.outcomes("ann")) == MAX_JOB_RECORDS


@pytest.mark.parametrize("large", [None, "system", "user"])
@simulated(budget=4_000)
async def test_a_small_message_just_after_a_step_starts_no_job(rig, large):
    if large:
        await rig.ask("append", "ann", messages=[{"role": large, "content": rig.text("ann", 3_000)}])
    steps = 0
    while steps < 5:
        before = len(rig.seen("stepped"))
        await rig.say("ann", 2)
        await settle(rig)
        if len(rig.seen("stepped")) > before:
            steps, calls = steps + 1, len(rig.model.requests)
            await rig.say("ann", 2, words=2)
            await settle(rig)
            assert len(rig.model.requests) == calls
    assert len(rig.model.requests) >= 4


@simulated()
async def test_nothing_to_fold_means_no_call(rig):
    assert (await rig.ask("compact", "ann")).outcome == "nothing"
    await rig.say("ann", 2)
    assert (await rig.ask("compact", "ann")).outcome == "nothing"
    await rig.say("ann", 4)
    assert [(await rig.ask("compact", "ann")).outcome for _ in range(2)] == ["merged", "nothing"]
    assert len(rig.model.requests) == 1


@pytest.mark.parametrize("abrupt", [False, True])
@pytest.mark.parametrize("model", ["ok", "server_error"])
@simulated()
async def test_the_context_is_the_same_before_and_after_a_restart(rig, model, abrupt):
    rig.model.script(then=model)
    for _ in range(12):
        await rig.say("ann", 4)
        await settle(rig)
        before = await rig.ask("context", "ann", wait=0)
        await rig.restart(abrupt=abrupt)
        assert await rig.ask("context", "ann", wait=0) == before
    assert len(rig.seen("stepped")) >= 2


@simulated()
async def test_once_an_hour_the_prompt_asks_to_set_outdated_matter_apart(rig):
    for pause in (0, 2_000, 2_000, 2_000, 2_000):
        await rig.skip(pause)
        await rig.restart()
        await rig.say("ann", 4)
        await rig.ask("compact", "ann")
    assert ["outdated" in request.system for request in rig.model.requests] == [False, False, True, False, True]


@simulated()
async def test_companion_makes_no_call_for_20_messages_and_21_leave_the_memo_and_9(rig):
    await rig.ask("configure", "ann", policy={"preset": "companion"})
    said = await rig.say("ann", 20)
    await trio.sleep(60)
    assert not rig.model.requests
    said += await rig.say("ann", 1)
    await settle(rig)
    opening, *kept = unpacked((await rig.ask("context", "ann")).messages)
    assert 8 <= len(kept) <= 10 and kept == said[-len(kept) :]
    assert rig.model.summarised(opening["content"]) and opening["content"].startswith("<earlier_conversation>")
    assert await rig.outcomes("ann") == [("count", "merged")]


@simulated()
async def test_idle_maintenance_compacts_in_detail_once_a_conversation_is_quiet_and_over_its_trigger(rig):
    for name in ("ann", "bo"):
        await rig.ask("configure", name, policy={"idle": 10})
    await rig.say("bo", 8)
    await rig.say("ann", 14)
    for _ in range(3):
        await trio.sleep(8)
        await rig.say("ann", 2, words=1)
    assert (await rig.ask("status", "ann")).start == 1

    await trio.sleep(12)
    assert await rig.outcomes("ann") == [("auto", "merged"), ("idle", "merged")]
    assert ["Be detailed" in request.system for request in rig.model.requests] == [False, True]
    assert (await rig.ask("status", "ann")).gauge.fill < 0.4 and not await rig.outcomes("bo")


@simulated()
async def test_idle_maintenance_finds_a_conversation_that_a_restart_left_over_its_trigger(rig):
    await rig.ask("configure", "ann", policy={"preset": "companion"})
    rig.model.script("hang")
    await rig.say("ann", 22)
    await trio.sleep(1)
    await rig.restart(abrupt=True)
    await rig.until(lambda: rig.seen("job_merged"), within=15)
    assert await rig.outcomes("ann") == [("count", "interrupted"), ("idle", "merged")]
    assert "Be detailed" in rig.model.requests[-1].system


@simulated()
async def test_review_blocks_at_80_percent_and_asks_for_its_sections(rig):
    await rig.ask("configure", "ann", policy={"preset": "review"})
    rig.model.latency = lambda: 60
    early = await rig.ask("turn", "ann", messages=rig.messages("ann", 16))
    assert len(early.messages) == 16 and not rig.seen("job_merged")
    late = await rig.ask("turn", "ann", messages=rig.messages("ann", 4))
    assert rig.model.summarised(unpacked(late.messages)[0]["content"]) and not late.degraded
    for section in ("Findings", "Tool conclusions", "Finished tasks", "Pending tasks", "Current focus"):
        assert section in rig.model.requests[0].system


@pytest.mark.parametrize(("model", "degraded", "seconds"), [("ok", False, 0), ("hang", True, 10), ("bad_key", True, 0)])
@simulated()
async def test_a_context_that_would_not_fit_waits_only_for_a_live_job_and_a_healthy_model(
    rig, model, degraded, seconds
):
    rig.model.script(then=model)
    began = trio.current_time()  # of the virtual clock, so this is no race
    context = await rig.ask("turn", "ann", messages=rig.messages("ann", 30))
    assert (context.degraded, int(trio.current_time() - began)) == (degraded, seconds)


@pytest.mark.parametrize("messages", [6, 200])
@simulated(budget=32_000, llm_input_tokens=2_000)
async def test_every_request_of_the_first_job_holds_the_task_once(rig, messages):
    task, *_ = await rig.say("ann", messages)
    await rig.ask("compact", "ann")
    assert {request.user.count(task["content"]) for request in rig.model.requests} == {1}
    assert (len(rig.model.requests) > 6) == (messages == 200)


@simulated()
async def test_a_later_job_is_given_the_task_without_a_read_of_the_store(rig):
    task, *_ = await rig.say("ann", 6)
    await rig.ask("compact", "ann")
    await rig.say("ann", 6)
    rig.disk.entries = lambda *_, **__: pytest.fail("read from the store")
    assert (await rig.ask("compact", "ann")).outcome == "merged"
    assert f"<task>\n{task['content']}\n</task>" in rig.model.requests[-1].user


@simulated(budget=1_000)
async def test_status_says_when_the_budget_cuts_the_summary(rig):
    await rig.say("ann", 6)
    await rig.ask("compact", "ann", summary=rig.text("ann", 150))
    await rig.ask("configure", "ann", policy={"budget": 300})
    await settle(rig)
    await rig.ask("configure", "ann", policy={"auto": False})
    assert (await rig.ask("context", "ann")).degraded
    assert "more room" in (await rig.ask("status", "ann")).waiting_for


@simulated()
async def test_pending_is_what_lies_between_the_memo_and_the_verbatim_part(rig):
    said = await rig.say("ann", 8)
    await rig.ask("compact", "ann", summary="A memo.", covered=5)
    assert (await rig.ask("status", "ann")).pending is None
    rig.model.script(then="server_error")
    said += await rig.say("ann", 40)
    context = await rig.ask("context", "ann", wait=0)
    _, first_verbatim, *_ = unpacked(context.messages)
    assert context.degraded and (await rig.ask("status", "ann")).pending == (6, said.index(first_verbatim))


@simulated()
async def test_a_fork_past_the_memo_reuses_it_and_calls_no_model(rig):
    for _ in range(15):
        await rig.say("ann", 2)
        await settle(rig)
    memos = (await rig.ask("memos", "ann")).memos
    calls, seq = len(rig.model.requests), memos[0].covered + 2
    assert seq < memos[-1].covered
    await rig.ask("fork", "ann", to="copy", seq=seq)
    await rig.ask("append", "whole", messages=(await rig.history("ann"))[:seq])
    assert (await rig.ask("status", "whole")).gauge.fill > 0.6, "without the memo, these messages call for a job"
    await settle(rig)

    context = await rig.ask("context", "copy")
    await settle(rig)
    assert memos[0].text in unpacked(context.messages)[0]["content"] and not context.degraded
    assert (await rig.outcomes("copy"), len(rig.model.requests)) == ([], calls + 1)


@simulated(budget=30_000)
async def test_a_job_over_long_tool_results_makes_its_requests_together(rig):
    await rig.ask("configure", "ann", policy={"auto": False})
    await rig.ask("append", "ann", messages=[user("Read every file.")])
    for number in range(100):
        await rig.ask("append", "ann", messages=tool_round("read", "{}", f"File {number}: " + "some line " * 900))
    assert (await rig.ask("compact", "ann")).outcome == "merged"
    assert len(rig.model.requests) >= 8 and len({request.time for request in rig.model.requests}) == 2
