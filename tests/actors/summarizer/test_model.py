"""Attempts, deadlines, map-reduce and limits, on a virtual clock."""

import contextlib
import re

import pytest
import trio

from recentd.actors.compaction.tokens import count
from recentd.actors.llm.errors import EndpointFault, InputFault, ModelError, TooLong
from recentd.actors.llm.provider import Completion
from recentd.actors.summarizer.interface import JobProgress
from recentd.protocol.replies import Usage
from tests.support.summarizer_fakes import Scripted, assignment, numbered, summarizer_of, tagged, ungated, user

LONG = tagged("word " * 600)


class Gate:
    def __init__(self, slots=8):
        self.slots = trio.CapacityLimiter(slots)
        self.faults = []

    @contextlib.asynccontextmanager
    async def __call__(self):
        async with self.slots:
            try:
                yield
            except EndpointFault as fault:
                self.faults.append(fault)
                raise


def after(seconds, reply):
    async def slow(asked):
        await trio.sleep(seconds)
        return reply

    return slow


def with_window(tokens):
    return lambda asked: TooLong("too long") if asked.tokens > tokens else tagged("A memo.")


async def test_one_rate_limit_is_retried_after_the_time_it_names(autojump_clock):
    work = ungated()
    model = Scripted(EndpointFault("429", retry_after=7), tagged("A memo."))
    assert await summarizer_of(model).summarize(assignment(), work) == "A memo."
    assert (work.attempts, trio.current_time()) == (2, 7)
    assert model.asked[0] == model.asked[1]


async def test_three_attempts_are_made_and_discarded_replies_are_counted(autojump_clock):
    work = JobProgress(gate := Gate())
    with pytest.raises(InputFault, match="not inside"):
        await summarizer_of(Scripted(Completion("Sure!", usage=Usage(9, 2, 3, 1)))).summarize(assignment(), work)
    assert (work.attempts, trio.current_time(), work.usage, gate.faults) == (3, 3, Usage(27, 6, 9, 3), [])


@pytest.mark.parametrize("fault", [EndpointFault("key", lasting=True), EndpointFault("429", retry_after=900)])
async def test_a_fault_that_will_outlast_the_job_ends_it_at_once(autojump_clock, fault):
    with pytest.raises(EndpointFault) as raised:
        await summarizer_of(model := Scripted(fault)).summarize(assignment(), ungated())
    assert (raised.value, len(model.asked), trio.current_time()) == (fault, 1, 0)


async def test_the_gate_learns_of_timeouts_and_the_job_ends_after_five_minutes(autojump_clock):
    gate = Gate()
    with pytest.raises(EndpointFault, match=r"within 300 s; before that, no whole reply within 120 s"):
        await summarizer_of(Scripted(after(999, LONG))).summarize(assignment(), JobProgress(gate))
    assert (len(gate.faults), trio.current_time()) == (2, 300)


async def test_waiting_at_the_gate_counts_toward_the_deadline(autojump_clock):
    with pytest.raises(EndpointFault):
        await summarizer_of(model := Scripted()).summarize(assignment(), JobProgress(Gate(slots=0)))
    assert (model.asked, trio.current_time()) == ([], 300)


@pytest.mark.parametrize("slots", [1, 8])
async def test_segments_run_in_parallel_and_each_one_extends_the_deadline(autojump_clock, slots):
    model = Scripted(after(100, tagged("Notes.")))
    await summarizer_of(model, input_tokens=2_000).summarize(assignment(numbered(60)), JobProgress(Gate(slots)))
    assert model.kinds() == ["part"] * 5 + ["memo"]
    assert trio.current_time() == (600 if slots == 1 else 200)


async def test_finished_segments_are_kept_for_retries_and_for_the_backup_job(autojump_clock):
    def failing_on_one(asked):
        return after(1, EndpointFault("503"))(asked) if "#20#" in asked.user else after(2, tagged("Notes."))(asked)

    model, work = Scripted(failing_on_one), ungated()
    summarizer = summarizer_of(model, input_tokens=2_000)
    with pytest.raises(EndpointFault):
        await summarizer.summarize(assignment(numbered(60)), work)
    assert len(model.asked) == 5 + 2

    model.replies, model.asked = [tagged("Notes.")], []
    await summarizer.summarize(assignment(numbered(61), ageing=True), JobProgress(work.gate, segments=work.segments))
    assert model.kinds() == ["part", "part", "memo"]  # the one that failed, and the one that grew


async def test_segments_still_at_the_gate_are_withdrawn_when_one_fails(autojump_clock):
    model = Scripted(after(1, EndpointFault("key", lasting=True)))
    with pytest.raises(EndpointFault):
        await summarizer_of(model, input_tokens=2_000).summarize(assignment(numbered(60)), JobProgress(Gate(slots=1)))
    assert trio.current_time() == 1


async def test_an_over_long_summary_is_shortened(autojump_clock):
    model = Scripted(LONG, tagged("Short."))
    assert await summarizer_of(model).summarize(assignment(), ungated()) == "Short."
    assert model.kinds() == ["memo", "shorten"]
    assert ("word " * 600).strip() in model.asked[1].user


@pytest.mark.parametrize("second", [LONG, Completion("")])
async def test_when_shortening_fails_the_first_pass_is_redone_three_rounds_at_most(autojump_clock, second):
    model = Scripted(lambda asked: LONG if asked.kind == "memo" else second)
    with pytest.raises(InputFault):
        await summarizer_of(model).summarize(assignment(), ungated())
    assert model.kinds() == ["memo", "shorten"] * 3


async def test_a_memo_is_at_most_a_quarter_of_the_input_limit(autojump_clock):
    model = Scripted(LONG, tagged("word " * 500))
    memo = await summarizer_of(model, input_tokens=2_000).summarize(assignment(max_tokens=9_000), ungated())
    assert count(memo) == 500


async def test_notes_that_will_not_shrink_lose_their_oldest_part_not_their_newest():
    def wordy(asked):
        marks = " ".join(re.findall(r"#\d+#", asked.user))
        return tagged("A memo." if asked.kind == "memo" else "word " * 500 + marks + " word" * 500)

    model = Scripted(wordy)
    await summarizer_of(model, input_tokens=2_000).summarize(assignment(numbered(100)), ungated())
    assert "#99#" in model.asked[-1].user
    assert max(asked.tokens for asked in model.asked) <= 2_000


async def test_many_notes_are_merged_in_levels_and_none_is_lost():
    model = Scripted(lambda asked: tagged(" ".join(re.findall(r"#\d*0#", asked.user)) + " word" * 150))
    memo = await summarizer_of(model, input_tokens=2_000).summarize(assignment(numbered(200)), ungated())
    assert re.findall(r"\d+", memo) == [str(n) for n in range(0, 200, 10)]


@pytest.mark.parametrize(
    "overflow",
    [
        TooLong("too long"),
        Completion("<summary>Of the end alone.</summary>", usage=Usage(2_048, 9)),
        Completion("<summary>Of most of it.</summary>", usage=Usage(4_096, 9)),
        Completion("<summary>Of", "window_full"),
        Completion("<summary>Of", "cut_off", Usage(6_000, 40)),
    ],
    ids=["refused", "silently cut", "silently cut a little", "reported full", "cut off early"],
)
async def test_an_overflow_halves_the_segments_within_the_same_attempt(autojump_clock, overflow):
    model, work = Scripted(overflow, tagged("A memo.")), ungated()
    assert await summarizer_of(model).summarize(assignment(numbered(55)), work) == "A memo."
    assert model.kinds() == ["memo", "part", "part", "memo"]
    assert max(asked.tokens for asked in model.asked[1:]) <= 4_000
    assert work.attempts == 1


async def test_a_thriftier_tokenizer_is_not_taken_for_truncation(autojump_clock):
    model = Scripted(lambda asked: Completion("<summary>A memo.</summary>", usage=Usage(int(asked.tokens * 0.7), 9)))
    await summarizer_of(model).summarize(assignment(numbered(300, words=1)), ungated())
    assert model.kinds() == ["memo"]


async def test_a_window_too_small_for_any_request_fails_without_more_attempts(autojump_clock):
    work = ungated()
    with pytest.raises(ModelError, match="too long"):
        await summarizer_of(Scripted(with_window(100))).summarize(assignment(numbered(55)), work)
    assert work.attempts == 1


async def test_a_small_window_is_remembered_after_three_jobs_and_tried_again_later(autojump_clock):
    model = Scripted(with_window(4_096))
    summarizer = summarizer_of(model)

    async def overflows():
        model.asked.clear()
        await summarizer.summarize(assignment(numbered(55)), ungated())
        return sum(asked.tokens > 4_096 for asked in model.asked)

    assert [await overflows() for _ in range(5)] == [1, 1, 1, 0, 0]
    await trio.sleep(601)
    assert [await overflows() for _ in range(2)] == [1, 0]


async def test_a_reasoning_model_gets_more_room_and_keeps_it(autojump_clock):
    model = Scripted(
        lambda asked: tagged("A memo.") if asked.output_tokens > 3_000 else Completion("", "cut_off", reasoned=True)
    )
    summarizer = summarizer_of(model)
    for _ in range(2):
        assert await summarizer.summarize(assignment(), ungated()) == "A memo."
    assert [asked.output_tokens for asked in model.asked] == [1_000, 5_096, 5_096]


async def test_messages_that_show_nothing_make_no_request():
    model = Scripted()
    assert await summarizer_of(model).summarize(assignment([user(""), user(None)]), ungated()) == ""
    assert model.asked == []
