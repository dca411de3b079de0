"""The validator must be able to fail."""

import pytest

from recentd.scripts.testing.validator import Validator
from tests.support.shapes import SHAPES, Anthropic, Chat, Responses, assistant, system, user


@pytest.mark.parametrize("shape", SHAPES)
def test_it_finds_broken_pairs(shape):
    shape = shape()
    ask, calls = user("Go."), shape.reply(None, [("a", {}), ("b", {})])
    both, one = shape.results([("b", "2"), ("a", "1")]), shape.results([("a", "1")])
    validator = Validator()
    assert not validator.faults([ask, *calls, *one]), "the last round may be open"
    assert not validator.faults([ask, *calls, *both, assistant("Done.")])
    assert "call b has no result" in validator.faults([ask, *calls, *one, assistant("Done.")])[0]
    assert "call a has no result" in validator.faults([ask, *calls, ask, *both])[0]
    assert "follows no call" in validator.faults([ask, *one])[0]


TURN = Responses().reply("Done.", thinking="sealed")
HISTORY = [system(), user("Go."), *TURN]
CALL, RESULT = Anthropic().reply(None, [("a", {})])[0], Anthropic().results([("a", "1")])[0]


@pytest.mark.parametrize(
    ("tail", "fault"),
    [
        ([assistant("Hello.")], "not a user's"),
        ([user(" ")], "content is empty"),
        ([user([{"type": "text", "text": ""}])], "text block is empty"),
        ([user("Go."), assistant("x") | {"tool_calls": []}], "`tool_calls` is empty"),
        ([user("Go."), CALL, user([{"type": "text", "text": "x"}, *RESULT["content"]])], "after other blocks"),
        ([user("Go."), *Anthropic().reply(None, [("a", "text")])], "not an object"),
        ([user("Go."), {"type": "function_call", "call_id": "a", "arguments": '{"a": "cut'}], "not JSON"),
        ([user([*Chat().user("x", True)["content"], *Responses().user("x")["content"]])], "two shapes"),
        ([user("Go."), TURN[0], user("Well?")], "lacks the item"),
        ([user("Go."), TURN[1]], "lacks the reasoning"),
        ([user("word " * 2_000)], "over the budget"),
    ],
)
def test_it_finds_what_providers_refuse(tail, fault):
    assert fault in " ".join(Validator(HISTORY).faults([system(), *tail], 2_000))


def test_it_wants_the_system_prompt_first_and_exact():
    assert "first and exact" in Validator(HISTORY).faults([system("Other words."), user("Go.")])[0]


def test_it_passes_over_faults_that_the_history_has():
    history = [assistant("Hello."), user("")]
    assert not Validator(history).faults(history)
