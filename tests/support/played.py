"""Long conversations, played through a conversation's own code."""

from recentd.scripts.testing.validator import Validator
from tests.support.inline_conversation import Bench
from tests.support.shapes import Chat

RULE = "Never touch the billing tables."


def rounds(count, shape=None, words=200, image=False):
    shape = shape or Chat()
    return [
        message
        for n in range(count)
        for message in (*shape.reply(None, [(f"c{n}", {})]), *shape.results([(f"c{n}", " text" * words)], image))
    ]


def played(store, history, *, batch=2, **policy):
    """With a summariser that forgets everything."""
    bench = Bench(store, **({"budget": 2_000} | policy))
    for at in range(0, len(history), batch):
        bench.append(history[at : at + batch])
        if bench.state.wanted:
            bench.memo_arrives(bench.state.wanted.through, "Things happened.")
    context = bench.context()
    assert not (faults := Validator(history).faults(context.messages, context.budget)), faults
    assert bench.reloaded().window == bench.window
    return bench
