"""Work that is done one request at a time grows with the job. It is measured in characters tokenised, or calls."""

import cProfile
import random
from functools import partial

import pytest

from recentd.actors.compaction import tokens
from recentd.actors.compaction.grouping import grouped, regrouped
from recentd.actors.compaction.rounds import standing_in
from recentd.actors.conversation import commands
from recentd.protocol import TooLarge, requests
from recentd.protocol.limits import MAX_MESSAGE_VALUES
from recentd.scripts.testing.validator import Validator
from recentd.storage.records import Entry
from tests.support.inline_conversation import Bench
from tests.support.shapes import (
    LINKED_KINDS,
    OTHER_SHAPES,
    SHAPES,
    Anthropic,
    Chat,
    Responses,
    assistant,
    dialogue,
    hosted_call,
    hosted_result,
    text_of,
    user,
)


@pytest.fixture
def tokenised(monkeypatch):
    encoding, sizes = tokens.encoding(), []
    encode = encoding.encode_ordinary
    monkeypatch.setattr(encoding, "encode_ordinary", lambda text: sizes.append(len(text)) or encode(text))

    def measure(work, size):
        sizes.clear()
        bench = work(size)
        spent = sum(sizes)
        assert bench.reloaded().window == bench.window
        assert not Validator().faults(bench.context().messages, bench.window.policy.budget)
        return spent

    return measure


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("room_for_each", [400, 80], ids=["whole", "clipped"])
def test_parallel_results_appended_one_at_a_time(bench_store, tokenised, shape, room_for_each):
    def work(size):
        bench, ids = Bench(bench_store, budget=size * room_for_each), [f"c{n}" for n in range(size)]
        results = [shape().results([(id, f"Found {id}." + " text" * 150)])[0] for id in ids]
        for message in [user("Go."), *shape().reply(None, [(id, {}) for id in ids]), *results]:
            bench.append([message])
        assert text_of(bench.context().messages).count("Found c") == size
        return bench

    assert tokenised(work, 120) < 8 * tokenised(work, 30)


def test_a_round_that_cannot_fit_in_the_end_leaves_at_once(bench_store):
    bench, ids = Bench(bench_store, budget=2_000), [f"c{n}" for n in range(240)]
    bench.append([user("Go."), *Chat().reply(None, [(id, {}) for id in ids])])
    assert bench.window.groups[-1].open
    bench.append(Chat().results([("c0", " text" * 1_000)]))
    assert bench.window.start == 4


@pytest.mark.parametrize("values", [[{}] * MAX_MESSAGE_VALUES, [0] * 10**6, [[0] * 1_000] * 1_000], ids=len)
def test_a_message_of_too_many_values_is_refused(bench_store, values):
    with pytest.raises(TooLarge, match="values in a message"):
        Bench(bench_store).append([user("Hi.") | {"more": values}])


def test_old_messages_pinned_in_turn(bench_store, tokenised):
    def work(size):
        bench = Bench(bench_store, budget=30_000, keep_messages=1)
        bench.append(dialogue(size))
        bench.memo_arrives(2 * size, "The memo.")
        bench.ask(commands.configure, requests.Configure, policy={"max_messages": 2})
        for seq in range(1, size + 1):
            bench.ask(commands.pin, requests.Pin, seq=seq)
        assert text_of(bench.context().messages).count("## Pinned") == size
        return bench

    assert tokenised(work, 120) < 5 * tokenised(work, 30)


def async_calls(ids):
    calls = [call | {"async": True} for call in Responses().reply(None, [(id, {}) for id in ids])]
    return [*calls, *Responses().results([(id, "Found it. " * 9) for id in ids])]


def responses_program(ids):
    caller = {"caller": {"type": "program", "caller_id": "p"}}
    steps = [message | caller | {"async": False} for message in async_calls(ids)]
    return [{"type": "program", "call_id": "p", "code": "x"}, *steps, {"type": "program_output", "call_id": "p"}]


def anthropic_program(ids, at_once=1):
    caller = {"caller": {"type": "code_execution_20250825", "tool_id": "p"}}
    messages = [assistant([hosted_call("p")])]
    for at in range(0, len(ids), at_once):
        [reply] = Anthropic().reply(None, [(id, {}) for id in ids[at : at + at_once]])
        messages.append(assistant([block | caller for block in reply["content"]]))
        messages += [Anthropic().results([(id, "Found it. " * 9)])[0] for id in ids[at : at + at_once]]
    return [*messages, assistant([hosted_result("p")])]


def anthropic_parallel_program(ids):
    return anthropic_program(ids, at_once=4)


def with_stray(shape, ids):
    """A round whose first result comes twice."""
    results = [shape().results([(id, "Found it. " * 9)])[0] for id in ids[:1] + ids]
    return [*shape().reply(None, [(id, {}) for id in ids]), *results]


STRAY_ROUNDS = [pytest.param(partial(with_stray, shape), id=f"stray {shape.__name__}") for shape in SHAPES]
LINKED_ROUNDS = [async_calls, responses_program, anthropic_program, anthropic_parallel_program]


def as_items(messages):
    return [standing_in(Entry(seq, "", 0, b""), message) for seq, message in enumerate(messages, 1)]


def appended(groups, items):
    if groups and groups[-1].may_take(items[0]):
        return groups[:-1] + regrouped(groups[-1], items)
    return groups + grouped(items)


def damaged_history(rng, shape):
    """Rounds in `shape` and rounds with links, with some messages missing, repeated or out of place."""
    messages = [shape.user("Hi.")]
    for _ in range(rng.randint(1, 4)):
        ids = [f"c{n}" for n in rng.sample(range(9), rng.randint(0, 5))]
        messages += [shape.user("Go.")] * (rng.random() < 0.3)
        if rng.random() < 0.3:
            messages += rng.choice(LINKED_ROUNDS)(ids)
            continue
        messages += shape.reply("So.", [(id, {}) for id in ids], rng.choice([None, "Hm."]), "seal")
        messages += [shape.results([(id, "Found it. " * 9)])[0] for id in rng.sample(ids, len(ids))]
    for _ in range(rng.choice([0, 1, 1, 3])):
        at = rng.randrange(len(messages))
        messages[at : at + rng.randint(0, 1)] = rng.choices(messages, k=rng.randint(len(messages) == 1, 1))
    return messages


@pytest.mark.parametrize("shape", SHAPES + OTHER_SHAPES + LINKED_KINDS)
def test_appending_in_any_pieces_equals_grouping_at_once(shape):
    for seed in range(60):
        rng = random.Random(seed)
        items, groups, end = as_items(damaged_history(rng, shape())), [], 0
        while piece := items[end : end + rng.choice([1, 1, 1, 2, 5])]:
            appended(groups, items[-1:])  # an append that is then refused must leave no trace
            groups, end = appended(groups, piece), end + len(piece)
            assert groups == grouped(items[:end]), seed


@pytest.mark.parametrize("messages", LINKED_ROUNDS + STRAY_ROUNDS)
def test_a_round_with_links_or_a_stray_result_appended_one_message_at_a_time(messages):
    def calls_made(size):
        items, groups = as_items(messages([f"c{n}" for n in range(size)])), []
        with cProfile.Profile() as profile:
            for item in items:
                groups = appended(groups, [item])
        assert groups == grouped(items)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls_made(160) < 4.5 * calls_made(40)
