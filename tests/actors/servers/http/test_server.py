"""Options and limits, with the daemon's actors in this process so that a limit can be lowered or a part can fail."""

import contextlib
import http.client
import socket
import threading
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from recentd.actors.config import Config, StartupError
from recentd.actors.daemon import open_actors
from recentd.actors.runtime import threads
from recentd.actors.servers.http import exchange, limits
from recentd.actors.servers.http.forwarding import Forwarder
from recentd.actors.servers.http.server import serve_http
from recentd.actors.servers.prometheus import _StatusCollector
from recentd.actors.summarizer import open_summarizer
from recentd.protocol.errors import StorageFailed
from recentd.scripts.testing.strict_provider import Reply
from recentd.storage.backends import open_store
from tests.actors.servers.http.support import (
    CHAT,
    MESSAGES,
    TOKEN,
    body_for,
    connected,
    options,
    raw_request,
    read_reply,
    read_until,
)
from tests.support.daemon_data import dialogue

LONG = body_for(CHAT, dialogue(81))
in_thread = trio.to_thread.run_sync


@pytest.fixture
def serving(provider, tmp_path):
    @contextlib.asynccontextmanager
    async def serve(max_connections=10, **changes):
        config = Config(data=tmp_path, **options(provider, **changes))
        with contextlib.closing(open_store(tmp_path, None)) as store:
            async with (
                open_summarizer(config) as summarizer,
                open_actors(config, store, summarizer) as actors,
                serve_http(config, actors.router, max_connections) as url,
            ):
                yield SimpleNamespace(url=url.replace("0.0.0.0", "127.0.0.1"), router=actors.router)
            assert (actors.router.traffic.queued_bytes, actors.router.traffic.connections) == (0, 0)

    return serve


async def answer(server, request):
    with connected(server.url, request) as sock:
        return await in_thread(read_reply, sock)


@pytest.mark.parametrize("fault", [StorageFailed("the disk is full\r\nX: é"), ValueError(), "hang"])
async def test_a_fit_that_fails_or_takes_too_long_goes_on_unchanged(serving, provider, monkeypatch, fault):
    answered = threading.Event()

    async def fit(caller, history):
        if fault != "hang":
            raise fault
        await threads.read(answered.wait)  # as a store that hangs, this cannot be cancelled

    monkeypatch.setattr(limits, "FIT_SECONDS", 0.01)
    async with serving() as server:
        server.router.fitter.fit = fit
        try:
            assert (await answer(server, raw_request(CHAT, LONG)))[0] == 200
        finally:
            answered.set()
    assert [request.body for request in provider.requests] == [LONG]
    assert server.router.counters["gateway_skipped"] == 1


async def test_an_upstream_is_used_with_its_path_and_the_other_provider_gets_no_key_of_its(serving, provider):
    base = f"{provider.origin}/backend-api/codex/?api-version=1"
    async with serving(upstream_openai=base, upstream_anthropic=None) as server:
        await answer(server, raw_request("/v1/responses?a=b", {"input": "Hello"}))
        for path in (MESSAGES, "/v1/models"):
            status, body = await answer(server, raw_request(path, LONG))
            assert (status, "--upstream-anthropic" in body["error"]["message"]) == (404, True)
    assert [head.target for head, _ in provider.other_requests] == [b"/backend-api/codex/responses?api-version=1&a=b"]


async def test_a_provider_that_is_down_or_silent_is_reported(serving, provider, monkeypatch):
    monkeypatch.setattr(limits, "UPSTREAM_SILENCE_SECONDS", 0.05)
    provider.default = "hang"
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        async with serving(upstream_openai=f"http://127.0.0.1:{down.getsockname()[1]}/v1") as server:
            assert [(await answer(server, raw_request(path, LONG)))[0] for path in (CHAT, MESSAGES)] == [502, 504]
    provider.wait_for_drops(1)


async def test_a_stream_that_falls_silent_is_cut_off(serving, provider, monkeypatch):
    provider.script(Reply("hang", text="Hi", after=1))
    forward = Forwarder.forward

    async def then_lower_the_limit(*arguments):
        forwarded = await forward(*arguments)
        monkeypatch.setattr(limits, "UPSTREAM_SILENCE_SECONDS", 0.01)
        return forwarded

    monkeypatch.setattr(Forwarder, "forward", then_lower_the_limit)
    async with serving() as server:
        with pytest.raises(http.client.IncompleteRead):
            await answer(server, raw_request(CHAT, LONG | {"stream": True}))
    provider.wait_for_drops(1)


async def test_a_silent_client_is_cut_off(serving, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SILENCE_SECONDS", 0.01)
    async with serving() as server:
        assert (await answer(server, raw_request(CHAT, LONG)[:-1]))[0] == 408
        monkeypatch.setattr(limits, "HEAD_SECONDS", 0.01)
        with connected(server.url) as sock:
            assert await in_thread(sock.recv, 1) == b""


async def test_a_client_that_reads_nothing_is_cut_off(serving, provider, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SILENCE_SECONDS", 0.01)
    provider.script(Reply(body="a" * (16 << 20)))
    async with serving() as server:
        with connected(server.url, raw_request(CHAT, LONG)):
            await in_thread(provider.wait_for_requests, 1)
            with trio.fail_after(30):
                while server.router.traffic.connections:
                    await trio.testing.wait_all_tasks_blocked(0.005)


async def test_connections_and_buffered_bytes_have_limits(serving, provider, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_QUEUED_BYTES", len(raw_request(CHAT, LONG)) * 3 // 2)
    provider.script(Reply(hold=True, after=1, text="Hi"), Reply(hold=True))
    async with serving(max_connections=3) as server:
        with connected(server.url, raw_request(CHAT, LONG | {"stream": True})) as streaming:
            await in_thread(read_until, streaming, b"data:")  # its body no longer counts
            with connected(server.url, raw_request(CHAT, LONG)):
                await in_thread(provider.wait_for_requests, 2)
                with connected(server.url, raw_request(CHAT, LONG)) as third:
                    assert "queued bytes" in (await in_thread(read_reply, third))[1]["error"]["message"]
                    status, body = await answer(server, raw_request(CHAT, b"{}"))
                    assert (status, "3 connections" in body["error"]["message"]) == (503, True)


async def test_stopping_cuts_off_a_stream_that_does_not_end(serving, provider, monkeypatch):
    monkeypatch.setattr(limits, "DRAIN_SECONDS", 0.01)
    provider.script(Reply("hang", text="Hi", after=1))
    with contextlib.ExitStack() as stack:
        async with serving() as server:
            sock = stack.enter_context(connected(server.url, raw_request(CHAT, LONG | {"stream": True})))
            await in_thread(read_until, sock, b"\n\n\r\n")
        assert sock.recv(1) == b""
    provider.wait_for_drops(1)


async def test_beyond_loopback_the_gateway_needs_the_token(serving):
    async with serving(http_host="0.0.0.0") as server:
        requests = [raw_request(CHAT, LONG, f"X-Recentd-Token: {token}") for token in ("wrong", TOKEN)]
        requests += [raw_request(CHAT, LONG), b"GET /healthz HTTP/1.1\r\nHost: recentd\r\n\r\n"]
        assert [(await answer(server, request))[0] for request in requests] == [401, 200, 401, 200]


async def test_savings_are_in_the_metrics(serving):
    async with serving() as server:
        await answer(server, raw_request(CHAT, LONG))
        status = server.router.status()
    samples = [sample for metric in _StatusCollector(lambda: status).collect() for sample in metric.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["recentd_gateway_requests_total",] == 1
    for name in ("recentd_context_tokens_total", "recentd_context_bill_total"):
        assert 0 < values[name, "sent"] < values[name, "whole"]


async def test_the_json_api_is_off_without_a_token(serving):
    async with serving(http_token=None) as server:
        status, body = await answer(server, raw_request("/recentd/list", {}))
    assert (status, "RECENTD_HTTP_TOKEN" in body["error"]["message"]) == (404, True)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"http_host": "0.0.0.0", "http_token": None}, "needs a token"),
        ({"upstream_openai": "localhost/v1"}, "--upstream-openai must be an http"),
        ({"upstream_anthropic": "http://me:secret@localhost"}, "must hold no password"),
    ],
)
async def test_options_that_cannot_work_stop_the_start(serving, changes, said):
    with pytest.RaisesGroup(pytest.RaisesExc(StartupError, match=said), flatten_subgroups=True):
        async with serving(**changes):
            pass
