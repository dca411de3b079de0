"""An agent's tool loop, written with each provider's own SDK, over a history of several times the budget."""

import json
from itertools import pairwise

import anthropic
import openai
import pytest

from recentd.scripts.testing.strict_provider import Reply, ToolCall
from tests.actors.servers.http.support import BUDGET

TURNS = 24
TASK = {"role": "user", "content": "Rename the depot module, and never touch vendor/."}
RULES = "You are a careful engineer. " * 20
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOL = {"name": "read", "description": "Reads a file. " * 20}


def output(turn):
    return f"File {turn} says: " + "the north van leaves at six and returns by noon. " * 20


def chat_agent(url, key, stream):
    messages = [{"role": "system", "content": RULES}, TASK]
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as sdk:
        fields = {"model": "m", "messages": messages, "tools": [{"type": "function", "function": TOOL}]}
        for turn in range(TURNS):
            if stream:
                chunks = sdk.chat.completions.create(**fields, stream=True, stream_options={"include_usage": True})
                parts = [call for each in chunks for choice in each.choices for call in choice.delta.tool_calls or ()]
            else:
                parts = sdk.chat.completions.create(**fields).choices[0].message.tool_calls
            function = {"name": "read", "arguments": "".join(part.function.arguments or "" for part in parts)}
            call = {"id": parts[0].id, "type": "function", "function": function}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": output(turn)})


def responses_agent(url, key, stream):
    items = [TASK]
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as sdk:
        tools = [{"type": "function", "parameters": SCHEMA, **TOOL}]
        for turn in range(TURNS):
            reply = sdk.responses.create(model="m", instructions=RULES, input=items, tools=tools, stream=stream)
            made = (list(reply)[-1].response if stream else reply).output
            items += [item.to_dict() for item in made]
            items.append({"type": "function_call_output", "call_id": made[-1].call_id, "output": output(turn)})


def anthropic_agent(url, key, stream):
    messages = [TASK]
    with anthropic.Anthropic(base_url=url, api_key=key, max_retries=0) as sdk:
        for turn in range(TURNS):
            nonce = {"type": "text", "text": f"x-anthropic-billing-header: cch={turn * 7_919:05x};"}
            fields = {"model": "m", "max_tokens": 2_000, "messages": messages}
            fields |= {"system": [nonce, {"type": "text", "text": RULES}], "tools": [{"input_schema": SCHEMA, **TOOL}]}
            if stream:
                with sdk.messages.stream(**fields) as events:
                    reply = events.get_final_message()
            else:
                reply = sdk.messages.create(**fields)
            result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": output(turn)}
            messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("agent", [chat_agent, responses_agent, anthropic_agent])
def test_a_long_tool_loop_stays_valid_within_the_budget_and_keeps_its_prefix(gateway, provider, key, agent, stream):
    provider.default = lambda request: Reply(
        thinking="Hm.", calls=(ToolCall("read", {"path": f"{request.number}.py"}),)
    )
    provider.window = BUDGET
    agent(gateway.http_url, key, stream)

    sent = [request.messages for request in provider.requests]
    assert (provider.refusals, len(sent)) == ([], TURNS)
    steps = [after[: len(before)] != before for before, after in pairwise(sent)]
    assert 3 <= sum(steps) <= TURNS // 3
    assert all(TASK["content"] in json.dumps(messages) for messages in sent)
    assert all(output(turn) in json.dumps(messages[-1]) for turn, messages in enumerate(sent[1:]))
    if agent is anthropic_agent:  # a nonce costs no thinking: only a step does
        assert all(step or after[-2]["content"][0]["signature"] for step, after in zip(steps, sent[1:], strict=True))


def test_a_plain_string_is_input_too(gateway, provider, key):
    with openai.OpenAI(base_url=f"{gateway.http_url}/v1", api_key=key, max_retries=0) as sdk:
        assert sdk.responses.create(model="m", input="Hello").output_text == "Done."
        assert sdk.responses.create(model="m", input="A long log. " * BUDGET).output_text == "Done."
    short, long = provider.requests
    assert short.body["input"] == "Hello"
    assert long.tokens <= BUDGET


def test_the_sdks_read_our_own_errors(gateway, provider, key):
    common = {"api_key": key, "default_headers": {"X-Recentd-Budget": "lots"}}
    with (
        openai.OpenAI(base_url=f"{gateway.http_url}/v1", **common) as sdk,
        pytest.raises(openai.BadRequestError) as one,
    ):
        sdk.responses.create(model="m", input="Hello")
    with (
        anthropic.Anthropic(base_url=gateway.http_url, **common) as sdk,
        pytest.raises(anthropic.BadRequestError) as two,
    ):
        sdk.messages.create(model="m", max_tokens=10, messages=[TASK])
    assert (one.value.type, one.value.code) == ("invalid_request_error", "bad_request")
    assert (two.value.body["type"], two.value.body["error"]["type"]) == ("error", "invalid_request_error")
    assert "x-recentd-budget must be a whole number" in two.value.message
    assert provider.requests == []
