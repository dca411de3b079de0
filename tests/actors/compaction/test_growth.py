"""Work that is done one request at a time grows with the job. It is measured in characters tokenised."""

import pytest

from recentd.actors.compaction import tokens
from recentd.actors.conversation import commands
from recentd.protocol import TooLarge, requests
from recentd.protocol.limits import MAX_MESSAGE_VALUES
from recentd.scripts.testing.validator import Validator
from tests.support.inline_conversation import Bench
from tests.support.shapes import SHAPES, Chat, dialogue, text_of, user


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
