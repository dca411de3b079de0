"""Prometheus metrics on a loopback port. No conversation's name or text is in them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import get_args, get_type_hints

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from recentd.actors.config import StartupError
from recentd.protocol.replies import Breaker, StatusResult

BREAKER_STATES = get_args(get_type_hints(Breaker)["state"])


@contextmanager
def serve_metrics(port: int, status: Callable[[], StatusResult]) -> Iterator[None]:
    """Serves `/metrics` from other threads, which call `status` once for each scrape and at no other time."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_StatusCollector(status))
    ProcessCollector(registry=registry)
    try:
        server, thread = start_http_server(port, addr="127.0.0.1", registry=registry)
    except OSError as error:
        raise StartupError(f"cannot serve metrics on 127.0.0.1:{port}: {error.strerror}") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


class _StatusCollector(Collector):
    def __init__(self, status: Callable[[], StatusResult]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        yield InfoMetricFamily("recentd_build", "The running version.", {"version": status.version})
        yield GaugeMetricFamily("recentd_uptime_seconds", "Seconds since the start.", status.uptime)
        for name, total in status.counters.items():
            yield CounterMetricFamily(f"recentd_{name}", f"The counter `{name}`, since the start.", total)
        for name, level in status.levels.items():
            yield GaugeMetricFamily(f"recentd_{name}", f"The level of `{name}`, now.", level)

        tokens = CounterMetricFamily("recentd_llm_tokens", "Tokens that the summarising model used.", labels=["kind"])
        for kind, count in msgspec.structs.asdict(status.usage).items():
            tokens.add_metric([kind], count)
        yield tokens

        savings = status.savings
        text = "Tokens of the contexts that were served, and of the whole histories."
        yield _sent_and_whole("recentd_context_tokens", text, savings.sent, savings.whole)
        text = "Their estimated price with prompt caching and summaries, in uncached input tokens."
        yield _sent_and_whole("recentd_context_bill", text, savings.bill, savings.whole_bill)

        breaker = GaugeMetricFamily("recentd_breaker_state", "1 for the breaker's present state.", labels=["state"])
        for state in BREAKER_STATES:
            breaker.add_metric([state], state == status.breaker.state)
        yield breaker
        yield GaugeMetricFamily("recentd_breaker_failures", "Endpoint failures in a row.", status.breaker.failures)


def _sent_and_whole(name: str, text: str, sent: int, whole: int) -> Metric:
    metric = CounterMetricFamily(name, text, labels=["kind"])
    metric.add_metric(["sent"], sent)
    metric.add_metric(["whole"], whole)
    return metric
