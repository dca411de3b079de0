"""What is read from a message, and which messages are refused."""

import json

import pytest

from recentd.protocol import BadRequest
from recentd.protocol.messages import read, read_new
from recentd.protocol.messages.editing import comparable, count_cache_marks, without_cache_marks
from recentd.protocol.messages.sdk import system_blocks
from recentd.protocol.messages.shortening import shortened
from recentd.protocol.messages.text import plain_text
from tests.support.shapes import PIXELS, Bedrock, Chat, Gemini, Ollama, assistant, system, user

TEXT = {"type": "text", "text": "Hello"}
MARK = {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"role": "user", "parts": [TEXT]}, "UIMessage"),
        ({"role": "user", "content": "", "parts": [TEXT]}, "UIMessage"),
        ({"role": "user", "message": {"content": [TEXT]}}, "session log"),
        ({"role": "user", "blocks": [{"block_type": "text", "text": "Hello"}]}, "LlamaIndex"),
        (user([{"type": "text", "value": "Hello"}]), "LLaMA-Factory"),
        (user([{"type": "text", "text": "", "value": "Hello"}]), "`value`"),
        (user([{"type": "input_text", "text": " ", "content": "Hello"}]), "`content`"),
        (user([{"text": "", "value": "Hello"}]), "`value`"),
        ({"role": "user", "parts": [{"text": "", "body": "Hello"}]}, "`body`"),
        (user([{"type": "text", "text": ""}], parts=[TEXT]), "UIMessage"),
        (
            user([{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "value": "Hello"}]}]),
            "`text`",
        ),
        (user([{"toolResult": {"toolUseId": "a", "content": [{"text": "", "value": "Hello"}]}}]), "`value`"),
        (
            {"type": "function_call_output", "call_id": "a", "output": [TEXT | {"text": "", "value": "Hello"}]},
            "`value`",
        ),
        ({"role": "user", "utterance": "Hello"}, "`utterance`"),
        ({"role": "tool", "tool_call_id": "a", "output": "Hello"}, "`output`"),
        (TEXT, "not a message"),
    ],
)
def test_a_message_whose_words_would_be_missed_is_refused_but_still_loads(message, named):
    with pytest.raises(BadRequest, match=named):
        read_new(message)
    assert "Hello" in "".join(read(message).unread)


@pytest.mark.parametrize(
    ("message", "named"),
    [
        ({"from": "human", "value": "Hi"}, "ShareGPT"),
        ({"kind": "request", "parts": [{"part_kind": "x"}]}, "pydantic-ai"),
    ],
)
def test_a_message_without_a_role_is_refused_by_name(message, named):
    with pytest.raises(BadRequest, match=named):
        read_new(message)


@pytest.mark.parametrize(
    "message",
    [
        user([{"type": "novel", "payload": "Hello"}, TEXT]),
        assistant(None, model="any"),
        assistant([{"type": "output_text", "text": "", "annotations": [{"title": "A"}], "logprobs": [{"token": "a"}]}]),
        assistant([{"type": "text", "text": "", "citations": [{"cited_text": "Hello"}]}], model="any"),
        assistant([{"type": "text", "text": "", "index": 1, "phase": "final_answer", "extras": {"signature": "c2ln"}}]),
        assistant([{"type": "text", "text": "", "value": None, "providerOptions": {"openai": {"itemId": "msg_1"}}}]),
        {"role": "model", "parts": [{"text": "", "thoughtSignature": "c2ln"}]},
        {"role": "tool", "content": [{"type": "tool-result", "output": {"type": "text", "value": "Hello"}}]},
        user([{"type": "novel", "content": [{"type": "text", "value": "Hello"}]}]),
        {"role": "assistant", "reasoning_content": "Hmm."},
        {"role": "system", "output_config": {"effort": "low"}},
        {"id": "msg_1"},
    ],
)
def test_unknown_blocks_metadata_and_references_are_taken(message):
    assert read_new(message) == read(message)


@pytest.mark.parametrize(
    ("marked", "plain"),
    [
        (user([TEXT | {"cache_control": MARK}]), user([TEXT])),
        (user([TEXT | {"prompt_cache_breakpoint": {"mode": "explicit"}}]), user([TEXT])),
        (user([{"text": "Hello"}, {"cachePoint": {"type": "default"}}]), user([{"text": "Hello"}])),
        (user("Hello", providerOptions={"anthropic": {"cacheControl": MARK}}), user("Hello")),
        (
            {"type": "function_call_output", "output": [TEXT | {"prompt_cache_breakpoint": {"mode": "explicit"}}]},
            {"type": "function_call_output", "output": [TEXT]},
        ),
    ],
)
def test_a_cache_mark_is_no_edit(marked, plain):
    assert (count_cache_marks(marked), without_cache_marks(marked)) == (1, plain)
    assert comparable(marked) == comparable(plain)


def test_arguments_hold_no_cache_marks():
    message = assistant([{"type": "tool_use", "id": "a", "name": "set", "input": {"cache_control": "no-store"}}])
    assert without_cache_marks(message) == message


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (user([{"type": "tool_result", "tool_use_id": "a", "content": "No.", "is_error": True}]), "[error] No."),
        (user([{"type": "image_url", "image_url": {"url": "https://a.test/b.png"}}]), "[image: https://a.test/b.png]"),
        (Chat().user("See", image=True), "See\n[image]"),
        (Chat().results([("a", json.dumps(["北京😀", "\\u5317", "\ud800"]))])[0], '["北京😀", "\\\\u5317", "\\ud800"]'),
        (Chat().results([("a", 'print("\\u5317")')])[0], 'print("\\u5317")'),
    ],
)
def test_what_is_quoted(message, shown):
    assert plain_text(read(message)) == shown


@pytest.mark.parametrize(
    ("message", "kinds"),
    [
        (Ollama().user("See", image=True), ["image"]),
        (user([{"type": "video", "video": [PIXELS, PIXELS]}]), ["image", "image"]),
        (user([{"type": "video", "base64": PIXELS, "mime_type": "video/mp4"}]), ["video"]),
        (user([{"type": "media", "data": PIXELS, "mime_type": "audio/wav"}]), ["audio"]),
        (
            {
                "role": "tool",
                "tool_call_id": "a",
                "content": [{"type": "x", "in": {"type": "image", "base64": PIXELS}}],
            },
            ["image"],
        ),
        ({"type": "video_read_call_output", "call_id": "a", "output": {"frames": [{"image_url": PIXELS}]}}, ["image"]),
    ],
)
def test_encoded_media_are_neither_counted_nor_clipped_as_text(message, kinds):
    reading = read(message)
    assert [(media.kind, media.source) for media in reading.media] == [(kind, PIXELS) for kind in kinds]
    assert PIXELS not in repr([reading.unread, plain_text(reading), [media.labels for media in reading.media]])
    assert shortened(message, lambda text: text[:50]) == message
    assert PIXELS not in repr(shortened(message, lambda text: text[:50], bare=True))


@pytest.mark.parametrize("shape", [Gemini(), Bedrock()])
def test_the_system_prompt_takes_the_shape_of_the_dialogue(shape):
    assert system_blocks([system("Be brief."), shape.user("Hello")]) == [{"text": "Be brief."}]
