"""The parts that time the standard turn: beside the peers, with a slow or absent model, and on PostgreSQL."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

import attrs

from recentd.scripts.bench.compare.bench import (
    CONVERSATIONS,
    Bench,
    Trial,
    cpu_note,
    degraded_share,
    median_of,
    missing_requirement,
    ratio,
)
from recentd.scripts.bench.compare.driver import Sample
from recentd.scripts.bench.compare.figures import Figure
from recentd.scripts.bench.compare.setups import LANGCHAIN, RECENTD, REDIS, SESSION

PACE = 4.0
_SLOW_MODEL_SECONDS = 1.0
_rate = attrgetter("rate")


def alone(bench: Bench) -> Iterator[Figure]:
    """recentd's throughput at 64 conversations, with no peer"""
    samples = bench.alternate({RECENTD: Trial()})[RECENTD]
    yield _throughput(RECENTD, samples)
    yield degraded_share(samples, at_most=1)


def throughput(bench: Bench) -> Iterator[Figure]:
    """64 conversations, turns back to back, instant summariser"""
    trials = _best_of_each(bench, (RECENTD, SESSION, LANGCHAIN, REDIS), Trial(), lambda sample: -sample.rate)
    samples = bench.alternate(trials)
    for side, trial in trials.items():
        yield _throughput(f"{side} ({trial.setup})", samples[side])
    for peer, least in ((SESSION, 3), (LANGCHAIN, 20), (REDIS, None)):
        yield _ratio_to(peer, samples, _rate, at_least=least)
    yield degraded_share(samples[RECENTD], at_most=1)


def single(bench: Bench) -> Iterator[Figure]:
    """One conversation, median turn"""
    median = attrgetter("median")
    trials = _best_of_each(bench, (RECENTD, SESSION), Trial(conversations=1), median)
    samples = bench.alternate(trials, stretch=0.5)
    for side, trial in trials.items():
        yield median_of(f"{side} ({trial.setup})", [1e3 * each.median for each in samples[side]], "ms")
    yield _ratio_to(SESSION, samples, median, at_most=1)
    yield degraded_share(samples[RECENTD], at_most=1)


def paced(bench: Bench) -> Iterator[Figure]:
    """64 conversations at 4 turns a second each, 1 s summariser"""
    trial = Trial(rate=PACE, latency=_SLOW_MODEL_SECONDS, daemon={"llm_concurrency": CONVERSATIONS})
    samples = bench.alternate({RECENTD: trial}, stretch=2.5)[RECENTD]
    yield median_of("recentd, median", [1e3 * each.median for each in samples], "ms")
    yield median_of("recentd, p99", [1e3 * each.p99 for each in samples], "ms", at_most=10 * _SLOW_MODEL_SECONDS)
    yield degraded_share(samples, at_most=1)
    if reason := missing_requirement(LANGCHAIN):
        yield Figure("LangChain, p99", None, "ms", reason)
        return
    # Not on one thread, where a summary would hold up every conversation.
    tried = {setup: attrs.evolve(trial, side=LANGCHAIN, setup=setup) for setup in ("asyncio", "threads")}
    theirs = {setup: bench.run(each, bench.seconds * 2.5 / bench.rounds) for setup, each in tried.items()}
    setup = min(theirs, key=lambda setup: theirs[setup].p99)
    kept_up = f"it did {theirs[setup].rate:.0f} of the {CONVERSATIONS * PACE:.0f} turns a second"
    yield Figure(f"LangChain ({setup}), p99", 1e3 * theirs[setup].p99, "ms", kept_up)


def outage(bench: Bench) -> Iterator[Figure]:
    """64 conversations, turns back to back, model down"""
    samples = bench.alternate({"healthy": Trial(), "model down": Trial(down=True)})
    yield from (_throughput(label, each) for label, each in samples.items())
    yield ratio("model down / healthy", samples["model down"], samples["healthy"], _rate, at_least=0.8)
    yield degraded_share(samples["model down"])


def postgres(bench: Bench) -> Iterator[Figure]:
    """64 conversations, turns back to back, one daemon on PostgreSQL"""
    measure, least = "PostgreSQL / SQLite", 0.5
    if not bench.store:
        yield Figure(measure, None, "x", "needs --store", at_least=least)
        return
    samples = bench.alternate({"SQLite": Trial(), "PostgreSQL": Trial(daemon={"store": bench.store})})
    yield from (_throughput(label, each) for label, each in samples.items())
    yield ratio(measure, samples["PostgreSQL"], samples["SQLite"], _rate, at_least=least)
    yield degraded_share(samples["PostgreSQL"], at_most=1)


def _best_of_each(bench: Bench, sides: Sequence[str], load: Trial, cost: Callable[[Sample], float]) -> dict[str, Trial]:
    return {side: bench.best(attrs.evolve(load, side=side), cost) for side in sides if not missing_requirement(side)}


def _throughput(label: str, samples: list[Sample]) -> Figure:
    return median_of(label, [sample.rate for sample in samples], "turns/s", cpu_note(samples))


def _ratio_to(
    peer: str,
    samples: dict[str, list[Sample]],
    of: Callable[[Sample], float],
    at_least: float | None = None,
    at_most: float | None = None,
) -> Figure:
    measure = f"recentd / {peer}"
    if reason := missing_requirement(peer):
        return Figure(measure, None, "x", reason, at_least, at_most)
    return ratio(measure, samples[RECENTD], samples[peer], of, at_least=at_least, at_most=at_most)
