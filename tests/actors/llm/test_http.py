"""Both APIs over real loopback HTTP."""

import socket
import time
import tomllib
from email.utils import formatdate
from functools import partial
from pathlib import Path

import attrs
import pytest
import trio

from recentd.actors.config import Config, StartupError
from recentd.actors.llm.apis import open_provider
from recentd.actors.llm.error_replies import retry_after
from recentd.actors.llm.errors import BadRequest, EndpointFault, InputFault, ModelError, TooLong
from recentd.actors.summarizer import model, open_summarizer
from recentd.protocol.replies import Usage
from recentd.scripts.fake_llm import FakeLLM, Reply
from tests.support.summarizer_fakes import assignment, numbered, ungated, user

KEY = "sk-secret-key"
both_apis = pytest.mark.parametrize("api", ["openai", "anthropic"])


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(model, "RETRY_DELAYS", (0, 0))


def settings(llm, api="openai", **changes):
    return attrs.evolve(Config(llm_url=llm.url, llm_model="m", llm_api=api, llm_api_key=KEY), **changes)


async def summarize(config, given=None, work=None):
    async with open_summarizer(config) as summarizer:
        return await summarizer.summarize(given or assignment(), work or ungated())


async def complete(config):
    async with open_provider(config) as provider:
        return await provider.complete("Rules.", "Private words.", 100)


async def test_without_a_url_the_digest_summarises():
    assert await summarize(Config(), assignment([user("The port is 8443.")])) == "[2027-01-04]\nuser: The port is 8443."


@pytest.mark.parametrize(
    ("api", "fields", "headers"),
    [
        ("openai", {"model", "messages", "max_tokens"}, {"authorization": f"Bearer {KEY}"}),
        (
            "anthropic",
            {"model", "system", "messages", "max_tokens"},
            {"x-api-key": KEY, "anthropic-version": "2023-06-01"},
        ),
    ],
)
async def test_a_request_holds_only_what_every_server_takes(llm, api, fields, headers):
    llm.default, work = Reply(summary="用户对花生过敏。"), ungated()
    assert await summarize(settings(llm, api), work=work) == "用户对花生过敏。"
    [request] = llm.requests
    assert (request.api, set(request.body), work.usage.input) == (api, fields, request.tokens)
    assert headers.items() <= request.headers.items()


@pytest.mark.parametrize(
    ("api", "path"),
    [("openai", "/v1/"), ("openai", "/v1/chat/completions"), ("anthropic", ""), ("anthropic", "/v1/messages")],
)
async def test_urls_are_taken_as_people_write_them_and_a_query_is_sent_but_not_shown(llm, api, path):
    async with open_summarizer(settings(llm, api, llm_url=f"{llm.origin}{path}?key=hush")) as summarizer:
        await summarizer.summarize(assignment(), ungated())
    assert b"?key=hush HTTP" in llm.requests[0].head
    assert "hush" not in summarizer.description


@pytest.mark.parametrize(
    "changes",
    [
        *({"llm_url": url} for url in ("localhost:80", "ftp://localhost", "http://", "http://localhost:99999")),
        {"llm_url": "http://me:hush@localhost/v1"},
        {"llm_url": None},
        {"llm_model": None},
        {"llm_api_key": "hush\nhush"},
    ],
)
async def test_settings_that_cannot_work_are_refused_at_the_start(llm, changes):
    with pytest.raises(StartupError) as raised:
        await summarize(settings(llm, **changes))
    assert "hush" not in str(raised.value)


@both_apis
@pytest.mark.parametrize(
    ("kind", "fault", "attempts"),
    [
        *((kind, EndpointFault, 3) for kind in ("rate_limit", "server_error", "error_200", "disconnect")),
        *((kind, EndpointFault, 1) for kind in ("bad_key", "no_credit", "no_model")),
        *((kind, InputFault, 3) for kind in ("bad_request", "empty", "cut_off", "refusal", "untagged")),
        *((kind, InputFault, 3) for kind in ("too_long", "reasoning_only")),
        ("overflow", TooLong, 1),
    ],
)
async def test_each_failure_is_blamed_on_the_endpoint_or_the_input(llm, api, kind, fault, attempts):
    llm.default, work = kind, ungated()
    with pytest.raises(fault):
        await summarize(settings(llm, api), work=work)
    assert work.attempts == attempts


def error(message, **fields):
    return {"error": {"message": f"{message} {KEY} Private words.", **fields}}


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (400, error("the request is big", type="exceed_context_size_error", code=400), TooLong),
        (400, {"object": "error", "message": "This model's maximum context length is 4096 tokens"}, TooLong),
        (400, [error("The input exceeds the maximum number of tokens allowed", code=400)], TooLong),
        (429, error("Request too large for the per-minute limit", code="rate_limit_exceeded"), TooLong),
        (413, "<html>", TooLong),
        (400, error("Provider returned error", metadata={"raw": '{"message": "prompt is too long"}'}), TooLong),
        (200, error("prompt is too long", code=400), TooLong),
        (400, [error("API key not valid.", code=400)], "lasting"),
        (400, error("Your credit balance is too low", type="invalid_request_error"), "lasting"),
        (429, error("Stop", details={"error_code": "enforced_spend_limit_reached"}), "lasting"),
        (200, error("Pay", code=402), "lasting"),
        (403, error("Region"), "lasting"),
        (404, {"error": "model 'm' not found"}, "lasting"),
        (301, "", "lasting"),
        (408, "", "passing"),
        (502, "<html>Bad gateway", "passing"),
        (529, error("Overloaded"), "passing"),
        (200, "<html>Welcome", "passing"),
        (200, "[" * 5_000, "passing"),
        (200, " " * 5_000_000, "passing"),
        (200, {"choices": [{"message": {"content": "x"}, **error("Upstream", code=502)}]}, "passing"),
        (403, error("Your input was flagged"), InputFault),
        (422, error("Odd"), BadRequest),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_servers_own_errors_are_classed_and_never_quoted(llm, status, body, expected):
    llm.default = Reply(status=status, body=body)
    with pytest.raises(ModelError) as raised:
        await complete(settings(llm))
    fault = raised.value
    assert expected == (("passing", "lasting")[fault.lasting] if isinstance(fault, EndpointFault) else type(fault))
    assert "secret" not in repr(fault)
    assert "Private" not in repr(fault)


async def test_retry_after_reaches_the_fault(llm):
    llm.default = Reply("rate_limit", retry_after=1.5)
    with pytest.raises(EndpointFault) as raised:
        await complete(settings(llm))
    assert raised.value.retry_after == 1.5


async def test_a_delay_in_the_body_counts_as_retry_after(llm):
    llm.default = Reply(status=429, body=[error("Slow down", details=[{"violations": []}, {"retryDelay": "41.5s"}])])
    with pytest.raises(EndpointFault) as raised:
        await complete(settings(llm))
    assert raised.value.retry_after == 41.5


async def test_a_400_for_an_output_limit_spent_on_reasoning_gets_more_room(llm):
    llm.script(Reply(status=400, body=error("Could not finish the message because max_tokens was reached.")))
    await summarize(settings(llm))
    assert [request.body["max_tokens"] for request in llm.requests] == [1_000, 5_096]


@pytest.mark.parametrize(("path", "sent"), [("/openai/deployments/m?api-version=1", KEY), ("/v1", None)])
async def test_an_azure_deployment_gets_the_key_in_its_own_header(llm, path, sent):
    await complete(settings(llm, llm_url=llm.origin + path))
    assert llm.requests[0].headers.get("api-key") == sent


def test_retry_after_is_read_in_all_its_forms(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000.0)
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert retry_after({"retry-after": formatdate(1_800_000_030, usegmt=True)}) == 30
    values = ["-5", "inf", "nan", "soon", "", "Mon, 01 Jan 99999999999 00:00:00 GMT"]
    assert [retry_after({"retry-after": value}) for value in values] == [0, 3_600, None, None, None, None]


async def test_cached_tokens_are_counted_for_both_apis(llm):
    details = {"cached_tokens": 60, "cache_write_tokens": 30}
    chat = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": details}
    messages = {
        "input_tokens": 10,
        "output_tokens": 5,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 30,
    }
    llm.script(Reply(body={"choices": [], "usage": chat}), Reply(body={"content": [], "usage": messages}))
    for api in ("openai", "anthropic"):
        assert (await complete(settings(llm, api))).usage == Usage(100, 5, 60, 30)


@both_apis
@pytest.mark.parametrize("figure", [2**64 - 1, 10**30, -5, 1.5, True, "many", [1], {}])
async def test_an_absurd_usage_report_is_not_believed_and_the_summary_is_kept(llm, api, figure):
    text, work = "<summary>A memo.</summary>", ungated()
    body = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "stop_reason": "end_turn"}
    body["content"] = [{"type": "text", "text": text}]
    llm.default = Reply(body=body | {"usage": {"prompt_tokens": figure, "input_tokens": figure}})
    assert (await summarize(settings(llm, api), work=work), work.usage) == ("A memo.", Usage())


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (Reply(summary="word " * 10_000), "larger than the 35 KiB"),
        (Reply(headers={"content-encoding": "gzip"}), "compressed"),
        (Reply(headers={f"h{n}": "x" for n in range(3_000)}), "headers are larger"),
        (Reply(status=401, body="x" * 50_000), "API key"),
    ],
    ids=["long", "compressed", "headers", "long error"],
)
async def test_a_reply_is_bounded_by_what_was_asked_for(llm, reply, reason):
    llm.default = reply
    with pytest.raises(EndpointFault, match=reason):
        await complete(settings(llm))


async def test_a_reply_in_one_byte_chunks_is_refused(llm):
    async def serve(stream):
        await stream.send_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n" + b"1\r\n \r\n" * 3_000)
        await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
        with pytest.raises(EndpointFault, match="small chunks"):
            await complete(settings(llm, llm_url=f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"))
        nursery.cancel_scope.cancel()


async def test_a_server_that_refuses_max_tokens_gets_the_newer_field_from_then_on(llm):
    refusal = error("Unsupported parameter: 'max_tokens' is not supported with this model.")
    llm.default = lambda request: Reply(status=400, body=refusal) if "max_tokens" in request.body else Reply()
    async with open_summarizer(settings(llm)) as summarizer:
        for _ in range(2):
            await summarizer.summarize(assignment(), ungated())
    assert ["max_completion_tokens" in request.body for request in llm.requests] == [False, True, True]


@both_apis
@pytest.mark.parametrize("small", [Reply(window=3_000), Reply(truncate=2_048)])
async def test_a_small_window_still_gives_a_summary_of_everything(llm, api, small):
    llm.default = small
    assert await summarize(settings(llm, api), assignment(numbered(55)))
    read_whole = "".join(request.prompt for request in llm.requests if request.tokens <= 2_048)
    assert all(f"#{n}#" in read_whole for n in range(55))


@pytest.mark.parametrize("kind", ["hang", "trickle"])
async def test_a_hung_or_trickling_reply_meets_its_deadline(llm, kind):
    llm.default = kind
    with pytest.raises(EndpointFault, match="no whole reply"):
        await summarize(settings(llm, llm_timeout=0.1))
    llm.wait_until(lambda: llm.dropped == llm.count)


async def test_cancelling_drops_the_request_and_later_ones_work(llm):
    llm.script("hang")
    async with open_summarizer(settings(llm)) as summarizer:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(summarizer.summarize, assignment(), ungated())
            await trio.to_thread.run_sync(llm.wait_for_requests)
            nursery.cancel_scope.cancel()
        await trio.to_thread.run_sync(llm.wait_for_drops)
        assert (await summarizer.summarize(assignment(), ungated())).startswith("Summary 2:")


async def test_nothing_listening_is_a_fault_of_the_endpoint(llm):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(EndpointFault, match="cannot connect"):
            await complete(settings(llm, llm_url=f"http://127.0.0.1:{unused.getsockname()[1]}/v1", llm_timeout=1))


async def test_loopback_never_goes_through_a_proxy_and_other_hosts_do(llm, monkeypatch):
    with FakeLLM() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.origin)
        await complete(settings(llm))
        await complete(settings(llm, llm_url="http://model.invalid/v1"))
    assert [request.headers["host"] for request in llm.requests + proxy.requests] == [
        f"127.0.0.1:{llm.port}",
        "model.invalid",
    ]


def test_no_msgspec_is_allowed_whose_decode_error_is_no_value_error():
    """Before 0.21 it is none, and a gateway's HTML error page would crash the summariser."""
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    [floor] = [line.removeprefix("msgspec>=") for line in project["dependencies"] if line.startswith("msgspec")]
    assert tuple(map(int, floor.split("."))) >= (0, 21)
