"""What goes into a request, and what a caller may do with a context."""

import types
from datetime import UTC, datetime

import anthropic.types
import pytest
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem

from recentd.protocol import BadRequest, Client, TooLarge
from recentd.protocol.client.context import CachedContext, ContextCache
from recentd.protocol.limits import MAX_FRAME_BYTES
from tests.protocol.client.peer import context
from tests.support.shapes import user


@pytest.fixture
def sent(peer):
    """Appends, and gives the messages as they arrive."""

    def append(*messages):
        Client(peer.path).conversation("c").append(*messages)
        return peer.requests[-1]["messages"]

    return append


def test_messages_and_lists_of_messages_may_be_mixed(sent):
    assert sent(user("a"), [user("b"), user("c")], (user("d"),)) == [user(letter) for letter in "abcd"]


def test_openai_objects_are_sent_as_their_sdk_would_send_them(sent):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}, "extra_content": {"k": 1}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "e"}
    item = {"type": "function_call", "call_id": "c2", "name": "f", "arguments": "{}"}
    output = [ResponseReasoningItem(**reasoning), ResponseFunctionToolCall(**item)]
    assert sent(ChatCompletionMessage(**message), output) == [message, reasoning, item]


def test_an_anthropic_reply_loses_its_envelope_and_keeps_its_blocks(sent):
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "tool_use", "id": "t1", "name": "f", "input": {"type": "message", "usage": None}},
    ]
    usage = {"input_tokens": 1, "output_tokens": 1}
    reply = anthropic.types.Message(id="m", type="message", role="assistant", model="m", content=blocks, usage=usage)
    expected = {"role": "assistant", "content": blocks}
    assert sent(reply, {"role": "assistant", "content": reply.content}) == [expected, expected]


def test_other_mappings_and_kinds_of_text_are_plain_data(sent):
    class Text(str):
        pass

    assert sent(types.MappingProxyType(user(Text("a")))) == [user("a")]


def test_a_lone_surrogate_is_replaced_and_a_split_pair_is_joined(sent, peer):
    reply = ChatCompletionMessage.model_construct(role="assistant", content="b\udc00")
    expected = [user("a\ufffd 😀"), {"role": "assistant", "content": "b\ufffd"}]
    assert sent(user("a\ud800 \ud83d\ude00"), reply) == expected
    Client(peer.path).call("search", query="q\ud800")
    assert peer.requests[-1]["query"] == "q\ufffd"


def test_a_name_is_never_altered_to_make_it_fit(peer):
    with pytest.raises(BadRequest, match=r"`conversation`.*surrogate"):
        Client(peer.path).conversation("a\ud800").context()


def test_what_cannot_be_sent_is_refused_by_its_place_and_nothing_is_sent(sent, peer):
    loop = []
    loop.append(loop)
    for value, problem in [(2**64, "64 bits"), (object(), "type object"), (loop, "holds itself")]:
        with pytest.raises(BadRequest, match=rf"messages\[1\].*{problem}"):
            sent(user("fine"), user([{"type": "tool_use", "input": value}]))
    with pytest.raises(TooLarge, match="frame size"):
        sent(user("x" * MAX_FRAME_BYTES))
    assert not peer.requests


def test_times_may_be_datetimes_and_a_naive_one_is_local(peer):
    moment = datetime(2026, 5, 1, 12, tzinfo=UTC)
    Client(peer.path).conversation("c").append(
        [user("a")] * 2, times=[moment, moment.astimezone().replace(tzinfo=None)]
    )
    assert list(map(datetime.fromisoformat, peer.requests[0]["times"])) == [moment, moment]


def test_changing_a_context_changes_no_later_one(peer):
    stored = [user("a"), user([{"type": "text", "text": "b"}])]
    peer.play(context(stored, "1"), context([], "1", keep=2))
    chat = Client(peer.path).conversation("c")
    for _ in range(3):
        first = chat.context()
        assert first.messages == stored
        first.messages[0]["content"] = "changed"
        first.messages[1]["content"][0]["cache_control"] = {"type": "ephemeral"}
        first.messages.append(user("c"))
        assert len(first.messages) == 3


def test_the_leading_system_messages_are_given_apart_for_anthropic(peer):
    cached = {"type": "text", "text": "b", "cache_control": {"type": "ephemeral"}}
    leading = [{"role": "system", "content": "a"}, {"role": "developer", "content": [cached]}]
    rest = [user("c"), {"role": "system", "content": "later"}]
    peer.play(context(leading + rest, "1"))
    result = Client(peer.path).conversation("c").context()
    assert (result.system, result.dialogue) == ([{"type": "text", "text": "a"}, cached], rest)


def test_the_copies_of_many_conversations_take_bounded_memory_and_the_busy_one_stays():
    cache, cached = ContextCache(most_bytes=100_000), CachedContext("cursor", (b"x" * 4_000,), 4_000)
    for number in range(1_000):
        cache.put(number, cached)
        cache.put("busy", cached)
    assert 10 <= sum(cache.get(number) is cached for number in range(1_000)) <= 25
    assert cache.get("busy") is cached


@pytest.mark.parametrize("field", ["parts", "content"], ids=["gemini", "bedrock"])
@pytest.mark.parametrize("plain_system", [False, True])
def test_system_and_dialogue_have_the_shape_of_the_conversation(chat, field, plain_system):
    blocks = [{"text": "Be brief."}]
    system = {"role": "system", **({"content": "Be brief."} if plain_system else {field: blocks})}
    roles = ["user", "model" if field == "parts" else "assistant"] * 20 + ["user"]
    dialogue = [{"role": role, field: [{"text": "The river is wide. " * 20}]} for role in roles]
    chat.configure(budget=1_000)
    context = chat.turn(system, dialogue)
    assert (context.system, context.dialogue[-1]) == (blocks, dialogue[-1])
    assert len(context.dialogue) < len(dialogue)
    assert {tuple(block) for message in context.dialogue for block in message[field]} == {("text",)}
