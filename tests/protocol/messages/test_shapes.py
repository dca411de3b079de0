"""What every shape must do, and the rules that let shapes share one set of tables."""

from collections import Counter

import pytest

from recentd.protocol.messages import read
from recentd.protocol.messages.pairing import paired
from recentd.protocol.messages.shape import INTERRUPTED, ORPHAN_HEADING
from recentd.protocol.messages.shapes import FIELD_KINDS, SHAPES
from recentd.protocol.messages.shortening import shortened

CITY = {"city": "Lisbon"}
ARGUMENTS = '{"city":"Lisbon"}'
CALLS = {
    "Chat": {"role": "assistant", "tool_calls": [{"id": "c1", "function": {"name": "find", "arguments": ARGUMENTS}}]},
    "FunctionCalling": {"role": "assistant", "function_call": {"name": "find", "arguments": ARGUMENTS}},
    "Anthropic": {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c1", "name": "find", "input": {"city": "Lisbon"}}],
    },
    "Responses": {"type": "function_call", "call_id": "c1", "name": "find", "arguments": ARGUMENTS},
    "Gemini": {"role": "model", "parts": [{"functionCall": {"name": "find", "args": CITY}}]},
    "Bedrock": {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "find", "input": CITY}}]},
    "Vercel": {
        "role": "assistant",
        "content": [{"type": "tool-call", "toolCallId": "c1", "toolName": "find", "input": CITY}],
    },
    "Ollama": {"role": "assistant", "tool_calls": [{"function": {"name": "find", "arguments": CITY}}]},
}


@pytest.fixture(params=SHAPES, ids=lambda shape: type(shape).__name__)
def shape(request):
    return request.param


@pytest.fixture
def message(shape):
    return CALLS[type(shape).__name__]


def test_a_call_is_read_by_its_own_shape(shape, message):
    [call] = read(message).calls
    assert (call.shape, call.name, call.arguments) == (shape, "find", ARGUMENTS)


def test_a_missing_result_is_replaced_by_one_that_pairs(shape, message):
    [call] = read(message).calls
    assert paired([call], [], closed=False) == []
    [answer] = paired([call], [], closed=True)
    [result] = read(answer).results
    assert shape.answers_in(result.shape)
    assert (result.call_id, result.text) == (call.id, INTERRUPTED)
    assert paired([call], [answer], closed=True) == [answer]


def test_a_result_without_a_call_becomes_user_text(message):
    answers = paired(read(message).calls, [], closed=True)
    [reading] = map(read, paired([], answers, closed=True))
    assert (reading.role, reading.results) == ("user", [])
    assert reading.text.replace("[error] ", "") == f"{ORPHAN_HEADING}\n{INTERRUPTED}\n"


def test_shortening_keeps_a_call_valid(message):
    [before], [after] = read(message).calls, read(shortened(message, lambda text: text[:1])).calls
    assert (after.id, after.name, after.arguments) == (before.id, "find", '{"city":"L"}')


@pytest.mark.parametrize("table", ["result_roles", "fields", "part_kinds"])
def test_no_two_shapes_claim_one_name(table):
    claims = Counter(name for shape in SHAPES for name in getattr(shape, table))
    assert set(claims.values()) == {1}


def test_shapes_agree_on_what_a_field_holds(shape):
    assert shape.field_kinds.items() <= FIELD_KINDS.items()
