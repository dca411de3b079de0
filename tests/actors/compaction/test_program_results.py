"""A result that a hosted program reads is whole for as long as it is in the context."""

import json

import pytest

from tests.support.inline_conversation import Bench
from tests.support.shapes import Anthropic, Responses, assistant, hosted_call, hosted_result, text_of, user

ROWS = json.dumps([{"row": n} for n in range(3_000)])


def anthropic_round(id, **fields):
    call = {"type": "tool_use", "id": id, "name": "look", "input": {}, **fields}
    return [assistant([call]), *Anthropic().results([(id, ROWS if fields else "page " * 600)])]


def responses_round(id, **fields):
    call = {"type": "function_call", "call_id": id, "name": "look", "arguments": "{}", **fields}
    return [call, *Responses().results([(id, ROWS if fields else "page " * 600)])]


@pytest.mark.parametrize(
    ("round_", "start", "caller", "end"),
    [
        (
            anthropic_round,
            assistant([hosted_call("p")]),
            {"type": "code_execution_20250825", "tool_id": "p"},
            assistant([hosted_result("p")]),
        ),
        (
            responses_round,
            {"type": "program", "id": "p", "call_id": "p", "code": "await look()", "fingerprint": "f"},
            {"type": "program", "caller_id": "p"},
            {"type": "program_output", "id": "o", "call_id": "p", "result": "42", "status": "completed"},
        ),
    ],
)
def test_it_is_not_masked_while_the_results_after_it_are(bench_store, round_, start, caller, end):
    bench, program = Bench(bench_store, budget=4_000), round_("read", caller=caller)
    bench.append([user("Count the rows."), start, *program, end])
    for number in range(10):
        bench.append(round_(f"later{number}"))
        messages = bench.context().messages
        assert program[-1] in messages
    assert text_of(messages).count("page " * 600) < 10
