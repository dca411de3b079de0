"""The part that measures the gateway, beside a proxy that only relays."""

import contextlib
import itertools
import math
import re
import shutil
import statistics
import time
from collections.abc import Iterator
from http.client import HTTPConnection, HTTPResponse
from urllib.parse import urlsplit

import attrs
import click
import httpx
import msgspec
import psutil

from recentd.protocol.messages import Message
from recentd.scripts.bench.compare.bench import Bench, median_of, ratio
from recentd.scripts.bench.compare.figures import Figure
from recentd.scripts.bench.compare.litellm import KEY, litellm_proxy
from recentd.scripts.bench.environment import Model, cpu_seconds, model_process
from recentd.scripts.bench.numbers import MEGABYTE, quantity
from recentd.scripts.testing.process import TIMEOUT_SECONDS, DaemonProcess

SHORT, LONG, STREAMS = 30, 1_000, 500
_ANSWER = {"text": "word " * 200}  # a stream has an event for each word
_INTERVAL = 0.002
_REQUESTS_A_SECOND = {False: 30, True: 5}  # of --seconds, by whether they are streamed
_conversations = itertools.count()


@attrs.frozen
class _Server:
    url: str
    pid: int
    stores: bool = False

    def connect(self) -> contextlib.closing[HTTPConnection]:
        return contextlib.closing(HTTPConnection(urlsplit(self.url).netloc, timeout=TIMEOUT_SECONDS))


@attrs.frozen
class _Sample:
    cpu: float  # seconds a request
    first_byte: float  # the median
    forwarded: float  # the share of the last request's tokens


def gateway(bench: Bench) -> Iterator[Figure]:
    """Chat completions of growing conversations, which recentd stores and fits and LiteLLM only relays"""
    with model_process() as provider, contextlib.ExitStack() as stack:
        with _gateway(bench, provider) as daemon:
            servers = [_Server(daemon.http_url, daemon.pid, stores=True)]
            if program := shutil.which("litellm"):
                servers.append(_Server(*stack.enter_context(litellm_proxy(program, provider.url))))
            for size, stream in itertools.product((SHORT, max(SHORT, bench.scaled(LONG))), (False, True)):
                _control(provider, default=_ANSWER | {"interval": _INTERVAL if stream else 0})
                samples = _alternate(bench, servers, size, stream)
                yield _cpu(samples, size, stream)
            yield _first_byte(bench, provider, samples[0], size)
        yield _memory(bench, provider)


def _gateway(bench: Bench, provider: Model) -> DaemonProcess:
    return bench.daemon(http_port=0, upstream_openai=provider.url, environment={"no_proxy": "*"})


def _alternate(bench: Bench, servers: list[_Server], size: int, stream: bool) -> list[list[_Sample]]:
    samples: dict[_Server, list[_Sample]] = {server: [] for server in servers}
    for number in range(bench.rounds):
        for server in reversed(servers) if number % 2 else servers:
            samples[server].append(_measure(bench, server, size, stream))
    return list(samples.values())


def _cpu(samples: list[list[_Sample]], size: int, stream: bool) -> Figure:
    measure, target = f"CPU against LiteLLM, {size:,} messages{', streamed' * stream}", 1 / 3 if stream else 1 / 4
    times = [quantity(1e3 * statistics.median(sample.cpu for sample in side), "ms") for side in samples]
    note = f"recentd {times[0]} a request, forwarding {samples[0][-1].forwarded:.0%}"
    if len(samples) == 1:
        return Figure(measure, None, "x", f"{note}; needs litellm on PATH", at_most=target)
    ours, theirs = samples
    return ratio(measure, ours, theirs, lambda sample: sample.cpu, note=f"{note}; LiteLLM {times[1]}", at_most=target)


def _first_byte(bench: Bench, provider: Model, samples: list[_Sample], size: int) -> Figure:
    """Beside a direct request that is only as long as what was forwarded, so that fitting earns no credit."""
    direct = _Server(provider.url, provider.pid)
    added = [ours.first_byte - _measure(bench, direct, int(size * ours.forwarded), True).first_byte for ours in samples]
    return median_of(f"added before the first byte, {size:,} messages", [1e3 * s for s in added], "ms", at_most=10)


def _memory(bench: Bench, provider: Model) -> Figure:
    count = bench.scaled(STREAMS)
    _control(provider, default=_ANSWER | {"hold": True, "after": 100})
    with _gateway(bench, provider) as daemon, contextlib.ExitStack() as stack:
        server = _Server(daemon.http_url, daemon.pid, stores=True)
        connections = [stack.enter_context(server.connect()) for _ in range(count)]
        for connection in connections:
            _send(connection, _body(_history(bench, SHORT), True))
        responses = [_response(server, connection) for connection in connections]
        resident = psutil.Process(daemon.pid).memory_info().rss
        _control(provider, release=True)
        for response in responses:
            response.read()
    note = f"each a stored conversation of {SHORT} messages, held halfway"
    return Figure(f"memory with {count:,} streams open", resident / MEGABYTE, "MB", note, at_most=300)


def _measure(bench: Bench, server: _Server, size: int, stream: bool) -> _Sample:
    """Conversations grow by a turn a request, through `size` messages. Their first requests are not counted."""
    requests = math.ceil(_REQUESTS_A_SECOND[stream] * bench.seconds / bench.rounds)
    turns = max(1, min(requests, size // 5))
    histories = [_history(bench, size + turns) for _ in range(math.ceil(requests / turns))]
    waits = []
    with server.connect() as connection:
        for history in histories:
            _send(connection, _body(history[: -2 * turns], stream))
            _response(server, connection).read()
    before = _cpu_when_idle(bench, server)
    with server.connect() as connection:
        for history, left in itertools.product(histories, reversed(range(turns))):
            body = _body(history[: len(history) - 2 * left], stream)
            began = time.perf_counter()
            _send(connection, body)
            response = _response(server, connection)
            response.read(1)
            waits.append(time.perf_counter() - began)
            response.read()
    cpu = _cpu_when_idle(bench, server) - before
    sent, received = map(int, re.findall(r"\d+", response.getheader("x-recentd-tokens", "1 1")))
    return _Sample(cpu / len(waits), statistics.median(waits), min(1, sent / received))


def _cpu_when_idle(bench: Bench, server: _Server) -> float:
    """Waits for summaries and the search index, so that they count against the requests that caused them."""
    used = cpu_seconds(server.pid)
    while True:
        time.sleep(min(1, bench.seconds / 6))
        earlier, used = used, cpu_seconds(server.pid)
        if used - earlier < 0.025:
            return used


def _history(bench: Bench, size: int) -> list[Message]:
    """A new conversation of about `size` messages, which ends with the user's."""
    number = next(_conversations)
    opening: Message = {"role": "user", "content": f"This is conversation {number}."}
    return [opening, *bench.corpus.messages(number, size // 2 + 1)[1:-1]]


def _body(messages: list[Message], stream: bool) -> bytes:
    return msgspec.json.encode({"model": "fake", "messages": messages, "stream": stream})


def _send(connection: HTTPConnection, body: bytes) -> None:
    headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
    connection.request("POST", "/v1/chat/completions", body, headers)


def _response(server: _Server, connection: HTTPConnection) -> HTTPResponse:
    response = connection.getresponse()
    if response.status != 200:
        raise click.ClickException(f"{server.url} answered {response.status}: {response.read(300)!r}")
    if server.stores and (reason := response.getheader("x-recentd-skipped")):
        raise click.ClickException(f"the gateway did not fit a request: {reason}")
    if server.stores and not response.getheader("x-recentd-conversation"):
        raise click.ClickException("the gateway did not store a request")
    return response


def _control(provider: Model, **fields: object) -> None:
    httpx.post(httpx.URL(provider.url).join("/control"), json=fields, trust_env=False).raise_for_status()
