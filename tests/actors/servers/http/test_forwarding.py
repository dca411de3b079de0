"""What the provider receives, and what the client gets back."""

import gzip
import json
import zlib

import pytest
import zstandard

from recentd.scripts.testing.strict_provider import Reply, ToolCall
from tests.actors.servers.http.support import (
    BUDGET,
    CHAT,
    MESSAGES,
    PATHS,
    RESPONSES,
    ask,
    body_for,
    connected,
    raw_request,
    read_until,
    stored_name,
    tokens,
)
from tests.support.daemon_data import dialogue, say

LONG = dialogue(81)


@pytest.mark.parametrize("path", PATHS)
def test_the_original_bytes_go_on_while_the_context_is_the_history(app, provider, path):
    content = json.dumps(body_for(path, dialogue(5, "é"), top=1.0), indent=3).replace("1.0", "1.000e0").encode()
    stored_name(app.post(path, content=content))
    assert provider.requests[0].content == content


def test_only_the_messages_change_so_the_system_prompt_and_billing_block_are_kept(app, provider):
    system = b'[ {"type":"text", "text":"x-anthropic-billing-header: cch=1;"}, {"text":"\\u0052ules","type":"text"} ]'
    rest = b'"model":"m","system":' + system + b',"max_tokens":500,"seed":123456789012345678901234567890,"messages":'
    headers = {"anthropic-beta": "a,b", "x-recentd-budget": "1500", "connection": "x-hop", "x-hop": "1"}
    reply = app.post(f"{MESSAGES}?beta=true", content=b"{" + rest + json.dumps(LONG).encode() + b"}", headers=headers)
    (request,) = provider.requests
    assert request.content.startswith(b"{" + rest)
    assert request.tokens <= 1_500 < tokens(reply)["received"]
    assert request.head == b"POST /v1/messages?beta=true HTTP/1.1"
    assert (request.headers["anthropic-beta"], request.headers["host"]) == ("a,b", f"127.0.0.1:{provider.port}")
    assert {"x-hop", "x-recentd-budget"} & request.headers.keys() == set()


def test_no_tool_is_injected(app, provider):
    stored_name(ask(app, LONG))
    assert "tools" not in provider.requests[0].body


def test_the_clients_tools_and_the_models_calls_pass_untouched(app, provider):
    tools = [{"type": "function", "function": {"name": "search_history"}}]
    provider.script(Reply(calls=(ToolCall("search_history", {"query": "vans"}),)))
    reply = ask(app, LONG, tools=tools)
    assert [request.body["tools"] for request in provider.requests] == [tools]
    assert reply.json()["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "search_history"
    assert reply.json()["usage"]["prompt_tokens"] == provider.requests[0].tokens


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstandard.compress)]
)
@pytest.mark.parametrize("messages", [dialogue(3), LONG], ids=["whole", "fitted"])
def test_a_compressed_body_goes_on_decoded(app, provider, encoding, compress, messages):
    content = compress(json.dumps(body_for(RESPONSES, messages)).encode())
    stored_name(app.post(RESPONSES, content=iter([content[:9], content[9:]]), headers={"content-encoding": encoding}))
    (request,) = provider.requests
    assert {"content-encoding", "transfer-encoding"} & request.headers.keys() == set()
    assert request.messages[-1] == messages[-1]


@pytest.mark.parametrize(
    ("path", "fields", "reason"),
    [
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"conversation": {"id": "conv_1"}}, "conversation"),
        (RESPONSES, {"input": [*LONG, {"type": "item_reference", "id": "msg_1"}]}, "item references"),
        (RESPONSES, {"input": [*LONG, {"id": "msg_1"}]}, "item references"),
        (CHAT, {"messages": "Hello"}, "can be read"),
        (CHAT, {"messages": []}, "bad_request"),
        (MESSAGES, {"system": "A very long rule. " * BUDGET}, "cannot_fit"),
    ],
)
def test_what_cannot_be_fitted_goes_on_unchanged(app, provider, path, fields, reason):
    content = json.dumps(body_for(path, LONG) | fields).encode()
    reply = app.post(path, content=content)
    assert reason in reply.headers["x-recentd-skipped"]
    assert [request.content for request in provider.requests] == [content]


@pytest.mark.parametrize(
    ("content", "encoding"), [(b"{", ""), (b"[]", ""), (b"\xff", ""), (b"", ""), (b"x", "gzip"), (b"x", "br")]
)
def test_the_provider_answers_a_body_that_cannot_be_read(app, content, encoding):
    reply = app.post(CHAT, content=content, headers={"content-encoding": encoding})
    assert (reply.status_code, "x-recentd-skipped" in reply.headers) == (400, True)
    assert "recentd" not in reply.text


def test_a_fitted_request_that_is_refused_as_invalid_goes_on_unchanged(app, provider):
    provider.script("bad_request")
    reply = ask(app, LONG)
    assert (reply.status_code, "refused the fitted request" in reply.headers["x-recentd-skipped"]) == (200, True)
    assert [request.messages == LONG for request in provider.requests] == [False, True]


def test_thinking_from_a_fitted_request_does_not_fail_one_that_goes_on_unchanged(app, provider):
    provider.default = Reply(thinking="Hm.", text="Yes.")
    signed = ask(app, LONG, MESSAGES).json()["content"]
    messages = [*LONG, say(signed, "assistant"), say("Go on.")]
    reply = ask(app, messages, MESSAGES, {"x-recentd-conversation": "too long a name" * 20})
    assert (reply.status_code, "x-recentd-skipped" in reply.headers) == (200, True)
    assert provider.requests[-1].messages == [*LONG, say(signed[1:], "assistant"), say("Go on.")]


def test_thinking_from_an_unchanged_request_does_not_keep_the_next_from_being_fitted(app, provider):
    provider.script("bad_request", Reply(thinking="Hm.", text="Yes."))
    signed = ask(app, LONG, MESSAGES).json()["content"]
    provider.window = BUDGET
    stored_name(ask(app, [*LONG, say(signed, "assistant"), say("Go on.")], MESSAGES))


@pytest.mark.parametrize(
    ("messages", "error", "status"),
    [(dialogue(3), "bad_request", 400), (LONG, "rate_limit", 429), (LONG, "server_error", 503), (LONG, "bad_key", 401)],
)
def test_any_other_error_is_relayed_and_not_tried_again(app, provider, messages, error, status):
    provider.script(Reply(error, retry_after=7, body='{"error": "as it was"}'))
    reply = ask(app, messages)
    assert (reply.status_code, reply.headers["retry-after"], reply.text) == (status, "7", '{"error": "as it was"}')
    assert len(provider.requests) == 1


@pytest.mark.parametrize("path", PATHS)
def test_a_request_that_is_too_long_is_fitted_smaller_and_so_are_the_next(app, provider, path):
    provider.window = 1_000
    stored_name(ask(app, dialogue(25), path, stream=True))
    assert [bool(request.refused) for request in provider.requests] == [True, False]
    stored_name(ask(app, dialogue(41), path))
    assert len(provider.refusals) == 1


def test_a_request_is_fitted_smaller_only_once(app, provider):
    provider.default = "overflow"
    assert ask(app, dialogue(25)).json()["error"]["code"] == "context_length_exceeded"
    assert len(provider.requests) == 2


def test_too_high_an_output_limit_shrinks_nothing(app, provider):
    said = "max_tokens is too large: 99999. This model supports at most 16384 completion tokens"
    provider.script(Reply("bad_request", body={"error": {"message": said}}))
    assert ask(app, dialogue(25)).status_code == 400
    stored_name(ask(app, dialogue(25)))
    assert [request.messages for request in provider.requests] == [dialogue(25)] * 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", PATHS)
def test_the_providers_usage_calibrates_the_count(app, provider, path, stream):
    provider.token_ratio = 1.5
    extra = {"stream_options": {"include_usage": True}} if stream and path == CHAT else {}
    replies = [ask(app, dialogue(length), path, stream=stream, **extra) for length in (13, 15)]
    errors = [request.tokens / tokens(reply)["sent"] for request, reply in zip(provider.requests, replies, strict=True)]
    assert errors[0] > 1.3
    assert errors[1] == pytest.approx(1, abs=0.1)


def test_reply_bytes_are_relayed_as_they_arrive(gateway, provider):
    provider.script(Reply(text="First second third fourth", hold=True, after=3))
    with connected(gateway.http_url, raw_request(CHAT, body_for(CHAT, [say("Hi")], stream=True))) as sock:
        assert b"fourth" not in read_until(sock, b"First")
        provider.release()
        assert b"fourth" in read_until(sock, b"[DONE]")


@pytest.mark.parametrize(("stream", "after"), [(False, 0), (True, 0), (True, 3)])
def test_the_call_is_cancelled_when_the_client_leaves_in_silence(gateway, provider, stream, after):
    provider.script(Reply("hang", text="First second third fourth", after=after))
    with connected(gateway.http_url, raw_request(CHAT, body_for(CHAT, [say("Hi")], stream=stream))) as sock:
        provider.wait_for_requests(1)
        read_until(sock, b"First" if after else b"")
    provider.wait_for_drops(1)
    assert provider.requests[0].dropped


@pytest.mark.parametrize("cause", ["refused", "no room", "unreadable"])
def test_a_request_that_goes_on_unfitted_does_not_bring_a_redacted_text_back(app, provider, client, cause):
    messages = [say("I live at 9 Elm Row."), *dialogue(5)[1:]]
    client.conversation(stored_name(ask(app, messages))).redact("9 Elm Row")
    provider.script(*["bad_request"] * (cause == "refused"))
    rules = [say("A very long rule. " * BUDGET, "system")] * (cause == "no room")
    alien = [say("9 Elm Row", "alien")] * (cause == "unreadable")
    assert "x-recentd-skipped" in ask(app, rules + messages + alien).headers
    assert provider.requests[-1].messages[len(rules) :][:5] == [say("I live at [redacted]."), *messages[1:]]
    assert b"Elm" not in provider.requests[-1].content


@pytest.mark.parametrize("place", ["?key=", "?api_key=", "ocp-apim-subscription-key", "x-auth-token"])
def test_a_key_keeps_callers_apart_wherever_it_is_sent(app, place):
    def name_for(key):
        path, headers = (CHAT + place + key, {}) if place[0] == "?" else (CHAT, {place: key})
        return stored_name(ask(app, dialogue(3), path, headers))

    assert name_for("one") == name_for("one") != name_for("two")
