"""Hosted, programmatic and pending calls, and messages whose effect lasts."""

import json

import pytest

from recentd.protocol.messages.lasting import carried
from recentd.protocol.messages.shape import INTERRUPTED, ORPHAN_HEADING
from recentd.protocol.messages.shapes.openai_responses import NO_REASONING
from recentd.scripts.testing.validator import Validator
from tests.support.inline_conversation import Bench
from tests.support.shapes import Anthropic, Responses, assistant, dialogue, hosted_call, hosted_result, text_of, user

ROWS = json.dumps([{"row": n} for n in range(3_000)])
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
PROGRAM = {"type": "program", "id": "p", "call_id": "p", "code": "await look()", "fingerprint": "f"}
CALL = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
USE = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
REQUEST = {"type": "mcp_approval_request", "id": "r", "name": "drop", "arguments": "{}", "server_label": "db"}
RESPONSE = {"type": "mcp_approval_response", "approval_request_id": "r", "approve": True}
RUNNING = user([{"type": "tool_result", "tool_use_id": "a", "content": "Started.", "status": "running"}])


@pytest.fixture
def contexts(bench_store):
    def played(history, budget=2_000):
        """The context after each message. Each is valid, and is the same after a restart."""
        bench = Bench(bench_store, budget=budget)
        for count, message in enumerate(history, 1):
            bench.append([message])
            assert bench.reloaded().window == bench.window
            messages = bench.context().messages
            assert not Validator(history[:count]).faults(messages, budget)
            yield messages

    return lambda *arguments: list(played(*arguments))


def test_a_hosted_call_stays_or_goes_with_its_result(contexts):
    history = []
    for n in range(12):
        history += [user(f"Question {n}" + " and so on" * n), assistant([hosted_call(f"s{n}"), USE])]
        history += [*Anthropic().results([("a", "text " * 30)]), assistant([hosted_result(f"s{n}")])]
    for messages in contexts(history, 700)[3::4]:
        assert (
            text_of(messages).count('"server_tool_use"') == text_of(messages).count('"code_execution_tool_result"') > 0
        )


def test_recall_adds_no_text_while_a_hosted_call_runs(bench_store):
    bench, last = Bench(bench_store, budget=1_000), Anthropic().results([("a", "Found.")])
    bench.append([*dialogue(40), user("Go."), assistant([hosted_call("s"), USE]), *last])
    assert bench.context(query="Question").messages[-1:] == last


@pytest.mark.parametrize(
    "program",
    [
        [
            assistant([hosted_call("s"), USE | {"caller": {"type": "code_execution_20250825", "tool_id": "s"}}]),
            *Anthropic().results([("a", ROWS)]),
            assistant([hosted_result("s")]),
        ],
        [
            PROGRAM,
            CALL | {"caller": {"type": "program", "caller_id": "p"}},
            *Responses().results([("a", ROWS)]),
            {"type": "program_output", "id": "o", "call_id": "p", "result": "42", "status": "completed"},
        ],
    ],
)
def test_a_program_gets_its_results_whole(contexts, program):
    *_, before_output, after_output = contexts([*dialogue(10), user("Count the rows."), *program], 600)
    assert before_output[1 - len(program) :] == program[:-1]
    assert after_output[-len(program) :] == program


@pytest.mark.parametrize(
    ("start", "result"),
    [
        ([CALL | {"async": True}], Responses().results([("a", "Built.")])),
        ([assistant([USE]), RUNNING], Anthropic().results([("a", "Built.")])),
    ],
)
def test_a_pending_call_takes_its_result_later_or_as_text_once_it_has_left(contexts, start, result):
    history = [user("Build it."), *start, assistant("It runs."), *dialogue(2), *result]
    assert contexts(history)[-1] == history
    shown = [text_of(messages) for messages in contexts(history + dialogue(15), 600)]
    assert not any(INTERRUPTED in text for text in shown)
    assert contexts(history[:-1] + dialogue(15) + result, 600)[-1][-1]["content"] in (
        f"{ORPHAN_HEADING}\nBuilt.\n",
        [{"type": "text", "text": f"{ORPHAN_HEADING}\nBuilt.\n"}],
    )


@pytest.mark.parametrize(
    ("turn", "shown"),
    [
        ([REASONING], [NO_REASONING]),
        ([REQUEST], [REQUEST, RESPONSE | {"approve": False}]),
        (
            [PROGRAM],
            [
                PROGRAM,
                {
                    "type": "program_output",
                    "id": "p_output",
                    "call_id": "p",
                    "result": INTERRUPTED,
                    "status": "incomplete",
                },
            ],
        ),
        (
            [assistant([hosted_call("s")])],
            [assistant([{"type": "text", "text": f'code_execution({{"code":"print(6 * 7)"}}) {INTERRUPTED}'}])],
        ),
    ],
)
def test_a_turn_that_the_user_interrupts_is_made_valid(contexts, turn, shown):
    assert contexts([user("Go."), *turn, user("Stop.")])[-1] == [user("Go."), *shown, user("Stop.")]


def test_a_repair_beside_a_program_leaves_its_result_whole(contexts):
    call = USE | {"caller": {"type": "code_execution_20250825", "tool_id": "s"}}
    result = Anthropic().results([("a", ROWS)])
    turn = assistant([hosted_result("unknown"), hosted_call("s"), call])
    assert contexts([user("Go."), turn, *result], 600)[-1][-1:] == result


def test_a_hosted_result_without_its_call_becomes_text(contexts):
    [block] = contexts([user("Go."), assistant([hosted_result("s")])])[-1][-1]["content"]
    assert block == {"type": "text", "text": f"{ORPHAN_HEADING}\n42\nreturn_code: 0"}


def test_an_approval_may_follow_a_user_message(contexts):
    call = {
        "type": "mcp_call",
        "id": "m",
        "name": "drop",
        "arguments": "{}",
        "server_label": "db",
        "approval_request_id": "r",
    }
    messages = contexts([user("Go."), REQUEST, user("Sure?"), RESPONSE, call])[-1]
    assert messages == [user("Go."), REQUEST, RESPONSE, user("Sure?"), call]


def test_an_item_whose_reasoning_has_left_loses_its_id(contexts):
    unfit = {"type": "mcp_list_tools", "id": "l", "server_label": "db", "tools": [{"name": "word " * 3_000}]}
    assert contexts([user("Go."), REASONING, unfit, CALL | {"id": "fc_1"}])[-1][-1] == CALL


def update(**settings):
    return {"type": "configuration_update", **settings}


def changes(kind, **tool):
    return {"role": "system", "content": [{"type": f"tool_{kind}", "tool": tool}]}


REMOVAL = changes("removal", type="tool_reference", name="drop")
LOADED = user(
    [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "drop"}]}]
)
TOOLS = [{"type": "function", "name": "drop", "parameters": {}}]


@pytest.mark.parametrize(
    "lasting",
    [
        [update(reasoning={"effort": "high"})],
        [{"type": "additional_tools", "role": "developer", "tools": TOOLS}],
        [{"type": "compaction", "encrypted_content": "sealed"}],
        [REMOVAL],
        [assistant([USE]), LOADED],
    ],
)
def test_a_change_of_tools_or_settings_outlasts_every_step(contexts, lasting):
    messages = contexts([user("Go."), *lasting, assistant("Done."), *dialogue(20)], 700)[-1]
    assert assistant("Done.") not in messages
    assert [message for message in messages if message in lasting] == lasting


def test_only_the_newest_change_of_each_thing_is_carried_on():
    low, high, plain = (
        update(reasoning={"effort": "low"}),
        update(reasoning={"effort": "high"}),
        update(text={"format": {}}),
    )
    added, removed = update(tools={"add": TOOLS}), update(tools={"remove": [{"type": "reference", "name": "drop"}]})
    assert carried([low, plain, added, removed, high, removed]) == ([], [plain, added, high, removed])
    assert carried([changes("addition", type="tool_reference", name="drop"), REMOVAL]) == ([], [REMOVAL])
