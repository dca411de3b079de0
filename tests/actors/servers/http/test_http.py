"""HTTP itself: framing, relayed paths, refusals and stopping."""

import gzip
import os
import signal
import socket

import httpx
import pytest

from recentd.actors.servers.http import limits
from recentd.scripts.testing.strict_provider import Reply
from tests.actors.servers.http.support import (
    CHAT,
    MESSAGES,
    RESPONSES,
    TOKEN,
    ask,
    body_for,
    connected,
    http_client,
    options,
    raw_request,
    read_reply,
    read_until,
)
from tests.support.daemon_data import dialogue, say
from tests.test_import_rules import loaded_by

HELLO = body_for(CHAT, [say("Hello")])


def test_a_connection_serves_one_request_after_another_even_if_they_are_sent_at_once(gateway, provider):
    with connected(gateway.http_url, raw_request(CHAT, HELLO)) as sock:
        assert read_reply(sock)[0] == 200
        provider.script(Reply(text="one"), Reply(text="two"))
        sock.sendall(raw_request(CHAT, HELLO) * 2)
        assert b'"one"' in read_until(sock, b'"two"')


@pytest.mark.parametrize(("path", "status"), [(CHAT, 200), ("/v1/files", 404)])
def test_a_client_that_expects_100_continue_gets_it(gateway, provider, path, status):
    head, body = raw_request(path, HELLO, "Expect: 100-continue").split(b"\r\n\r\n")
    with connected(gateway.http_url, head + b"\r\n\r\n") as sock:
        assert read_until(sock, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
        sock.sendall(body)
        assert read_reply(sock)[0] == status


def test_an_http_1_0_client_gets_a_stream_without_chunks(gateway, provider):
    with connected(gateway.http_url, raw_request(CHAT, HELLO | {"stream": True}).replace(b"/1.1", b"/1.0")) as sock:
        body = read_until(sock, b"[DONE]").partition(b"\r\n\r\n")[2]
    assert body.startswith(b"data: ")
    assert b"\r" not in body


def test_other_paths_are_relayed(app, provider):
    assert app.get("/v1/models?after=a%20b").json()["data"][0]["id"] == "strict"
    assert app.post(f"{MESSAGES}/count_tokens", json=body_for(MESSAGES, dialogue(81))).json()["input_tokens"] > 3_000
    assert app.post("/v1/files", content=iter([b"a" * 300_000, b"b"])).json()["error"]["message"] == "no such path"
    assert app.head("/").status_code == 404
    heads, bodies = zip(*provider.other_requests, strict=True)
    assert [head.target for head in heads] == [
        b"/v1/models?after=a%20b",
        b"/v1/messages/count_tokens",
        b"/v1/files",
        b"/",
    ]
    assert bodies[2] == b"a" * 300_000 + b"b"


def test_a_base_url_without_v1_works_too(app, provider):
    replies = [ask(app, dialogue(3), path) for path in ("/messages", "/chat/completions")]
    assert [reply.status_code for reply in replies] == [200, 200]
    assert [request.api for request in provider.requests] == ["anthropic", "openai"]


def test_a_websocket_gets_426(app, provider):
    assert app.get(RESPONSES, headers={"connection": "Upgrade", "upgrade": "websocket"}).status_code == 426
    assert provider.other_requests == []


def test_a_stream_that_breaks_is_not_passed_off_as_whole(app, provider):
    provider.script(Reply("disconnect", text="First second third", after=2), "disconnect")
    with pytest.raises(httpx.RemoteProtocolError):
        ask(app, [say("Hi")], stream=True)
    reply = ask(app, [say("Hi")], MESSAGES)
    assert (reply.status_code, reply.json()["error"]["type"]) == (502, "api_error")


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"nonsense\r\n\r\n", 400),
        (raw_request(CHAT, HELLO, "Content-Length: 1"), 400),
        (raw_request(CHAT, HELLO, "X-Long: " + "a" * 2 * limits.MAX_HEAD_BYTES), 431),
        (
            raw_request(CHAT, b"").replace(b"Length: 0", b"Length: %d" % (limits.MAX_BODY_BYTES + 1)) + b"a" * 99_999,
            413,
        ),
        (raw_request(CHAT, gzip.compress(bytes(1 << 20)) * 65, "Content-Encoding: gzip"), 413),
        (raw_request("/v1/../control", b"{}"), 400),
        (raw_request("/v1/%2e%2E/control", b"{}"), 400),
        (raw_request("http://localhost/v1/chat/completions", HELLO), 400),
        (raw_request(CHAT, HELLO, "X-Recentd-Budgett: 500"), 400),
        (raw_request(CHAT, HELLO, "X-Recentd-Budget: 5"), 400),
        (raw_request(CHAT, HELLO, "X-Recentd-Owner:"), 400),
        (raw_request(CHAT, HELLO, "Origin: https://page.example"), 403),
        (raw_request(CHAT, HELLO, "Origin: null"), 403),
        (raw_request(CHAT, HELLO, "Origin: http://localhost:3000"), 403),
        (raw_request(CHAT, HELLO, "Sec-Fetch-Site: cross-site"), 403),
        (raw_request(CHAT, HELLO, "Origin: http://page.example").replace(b"localhost", b"page.example"), 403),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_request_is_refused_in_words_and_reaches_no_provider(gateway, provider, request_bytes, status):
    with connected(gateway.http_url, request_bytes) as sock:
        answered, body = read_reply(sock)
    assert (answered, body["error"]["message"].startswith("recentd: ")) == (status, True)
    assert (provider.requests, provider.other_requests) == ([], [])


def test_a_reverse_proxy_may_pass_on_its_own_host_with_the_token(app):
    assert ask(app, [say("Hi")], headers={"host": "llm.example", "x-recentd-token": TOKEN}).status_code == 200


def test_stopping_lets_a_stream_finish_and_closes_idle_connections(start_daemon, provider):
    daemon = start_daemon(**options(provider))
    provider.script(Reply(text="First second third", hold=True, after=3))
    with connected(daemon.http_url) as idle, http_client(daemon.http_url, "k") as app:
        with app.stream("POST", CHAT, json=HELLO | {"stream": True}) as reply:
            os.kill(daemon.pid, signal.SIGTERM)
            assert idle.recv(1) == b""
            with pytest.raises(ConnectionRefusedError), socket.socket() as late:
                late.connect(idle.getpeername())
            provider.release()
            assert reply.read().endswith(b"data: [DONE]\n\n")
        assert daemon.stop() == 0


def test_without_the_port_none_of_this_is_imported():
    assert [name for name in loaded_by("import recentd.actors.daemon") if "servers.http" in name] == []
