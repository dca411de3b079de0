"""The strict provider, as the official SDKs see it."""

import anthropic
import httpx
import openai
import pytest

from recentd.scripts.testing.strict_provider import Reply, StrictProvider, ToolCall
from tests.support.shapes import user

TURN = Reply(text="I will look.", thinking="Which file?", calls=(ToolCall("read", {"path": "a b.py"}),))


@pytest.fixture(scope="module")
def running():
    with StrictProvider() as provider:
        yield provider


@pytest.fixture
def provider(running):
    running.reset()
    running.window, running.keys = None, None
    return running


@pytest.fixture(scope="module")
def gpt(running):
    with openai.OpenAI(
        base_url=running.url, api_key="made-up", max_retries=0, http_client=openai.DefaultHttpxClient(trust_env=False)
    ) as client:
        yield client


@pytest.fixture(scope="module")
def claude(running):
    with anthropic.Anthropic(
        base_url=running.origin,
        api_key="made-up",
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
    ) as client:
        yield client


@pytest.mark.parametrize("streamed", [False, True])
def test_a_chat_tool_turn(provider, gpt, streamed):
    provider.script(TURN)
    if streamed:
        with gpt.chat.completions.stream(
            model="m", messages=[user("Go.")], stream_options={"include_usage": True}
        ) as stream:
            reply = stream.get_final_completion()
    else:
        reply = gpt.chat.completions.create(model="m", messages=[user("Go.")])
    said = reply.choices[0].message
    assert (said.content, said.tool_calls[0].function.arguments) == ("I will look.", '{"path":"a b.py"}')
    assert reply.usage.prompt_tokens == provider.requests[0].tokens
    history = [user("Go."), said.to_dict()]
    with pytest.raises(openai.BadRequestError, match="no result"):
        gpt.chat.completions.create(model="m", messages=history)
    history.append({"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "1"})
    assert gpt.chat.completions.create(model="m", messages=history).choices[0].message.content == "Done."


@pytest.mark.parametrize("streamed", [False, True])
def test_a_responses_item_needs_its_reasoning(provider, gpt, streamed):
    provider.script(TURN)
    if streamed:
        with gpt.responses.stream(model="m", input="Go.") as stream:
            assert "".join(event.delta for event in stream if event.type == "response.output_text.delta") == TURN.text
            reply = stream.get_final_response()
    else:
        reply = gpt.responses.create(model="m", input="Go.")
    reasoning, said, call = (item.to_dict() for item in reply.output)
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "1"}
    assert gpt.responses.create(model="m", input=[user("Go."), reasoning, said, call, result]).output_text == "Done."
    with pytest.raises(openai.BadRequestError, match="required 'reasoning' item"):
        gpt.responses.create(model="m", input=[user("Go."), said, call, result])


@pytest.mark.parametrize("streamed", [False, True])
def test_thinking_is_bound_to_all_before_it(provider, claude, streamed):
    provider.script(TURN)
    fixed = {"model": "m", "max_tokens": 100, "system": "Be brief."}
    if streamed:
        with claude.messages.stream(messages=[user("Go.")], **fixed) as stream:
            reply = stream.get_final_message()
    else:
        reply = claude.messages.create(messages=[user("Go.")], **fixed)
    assert reply.content[2].input == {"path": "a b.py"}
    result = user([{"type": "tool_result", "tool_use_id": reply.content[2].id, "content": "1"}])
    turn = [{"role": "assistant", "content": reply.content}, result]
    marked = user([{"type": "text", "text": "Go.", "cache_control": {"type": "ephemeral"}}])
    claude.messages.create(messages=[marked, *turn], **fixed)
    claude.messages.create(messages=[user("Summary."), turn[0] | {"content": reply.content[1:]}, result], **fixed)
    for first, change in [(user("Summary."), {}), (marked, {"system": "Be long."})]:
        with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
            claude.messages.create(messages=[first, *turn], **fixed | change)


def test_each_api_has_its_own_error_past_the_window_and_the_script_waits(provider, gpt, claude):
    provider.window = 100
    provider.script(Reply(text="First."))
    long = "word " * 100
    with pytest.raises(openai.BadRequestError, match="maximum context length is 100"):
        gpt.chat.completions.create(model="m", messages=[user(long)], stream=True)
    with pytest.raises(openai.BadRequestError, match="exceeds the context window"):
        gpt.responses.create(model="m", input="Go.", instructions=long)
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 100"):
        claude.messages.create(model="m", max_tokens=1, messages=[user("Go.")], tools=[{"description": long}])
    assert gpt.responses.create(model="m", input="Go.").output_text == "First."
    assert len(provider.refusals) == 3


def test_it_checks_keys_and_answers_other_paths(provider, gpt, claude):
    assert claude.messages.count_tokens(model="m", messages=[user("Go.")]).input_tokens == 9
    assert httpx.head(provider.origin, trust_env=False, verify=False).status_code == 404
    provider.keys = ["another"]
    with pytest.raises(openai.AuthenticationError):
        gpt.responses.create(model="m", input="Go.")


def test_a_stream_can_stop_part_way_and_sees_its_client_leave(provider, gpt):
    provider.script(Reply(text="a b c", hold=True, after=2), Reply("hang", text="a b c", after=2))
    with gpt.chat.completions.create(model="m", messages=[user("Go.")], stream=True) as stream:
        assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "a"]
        assert provider.in_flight == 1
        provider.release()
        assert [chunk.choices[0].delta.content for chunk in stream] == [" b", " c", None]
    with gpt.chat.completions.create(model="m", messages=[user("Go.")], stream=True) as stream:
        next(stream)
    provider.wait_for_drops()
    assert [request.dropped for request in provider.requests] == [False, True]
