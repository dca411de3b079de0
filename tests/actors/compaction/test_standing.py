"""Changes of tools and settings keep their effect after they have left the window."""

import pytest

from recentd.actors.conversation import commands, loading
from recentd.protocol import requests
from tests.support.inline_conversation import Bench
from tests.support.played import RULE, played, rounds
from tests.support.shapes import Anthropic, Responses, assistant, system, text_of, user


def effort(level):
    return {"type": "configuration_update", "reasoning": {"effort": level}}


@pytest.mark.parametrize("rebuilt", [False, True])
def test_a_removed_tool_stays_removed(bench_store, monkeypatch, rebuilt):
    monkeypatch.setattr(loading, "_SEARCHED_MESSAGES", 4)
    removal = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "drop_table"}}
    history = [user("Go."), system([{"type": "text", "text": RULE}, removal]), assistant("Yes."), user("Go on.")]
    bench = played(bench_store, [*history, *rounds(60, Anthropic())])
    if rebuilt:
        bench.ask(commands.configure, requests.Configure, policy={"budget": 1_500})
    assert bench.window.start > 20
    assert bench.context().messages[1:3] == [system(RULE), system([removal])]


def test_the_newest_setting_stays_and_a_compaction_goes_first(bench_store):
    compaction = {"type": "compaction", "encrypted_content": "sealed"}
    shape = Responses()
    history = [shape.user("Go."), compaction, effort("low"), *shape.reply("Yes."), effort("high"), shape.user("Go on.")]
    messages = played(bench_store, [*history, *rounds(60, shape)]).context().messages
    assert (messages[0], messages[2]) == (compaction, effort("high"))
    assert '"low"' not in text_of(messages)


def test_an_effect_that_cannot_fit_is_reported_and_comes_back_with_room(bench_store):
    compaction = {"type": "compaction", "encrypted_content": "sealed" * 1_000}
    bench, shape = Bench(bench_store, budget=2_000), Responses()
    bench.append([shape.user("Go."), compaction, *rounds(60, shape, words=50)])
    bench.memo_arrives(bench.window.last, "Things happened.")
    assert compaction not in bench.context().messages
    assert bench.context().degraded and not bench.window.has_gap
    bench.ask(commands.configure, requests.Configure, policy={"budget": 4_000})
    assert bench.context().messages[0] == compaction
