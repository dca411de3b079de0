"""Sends turns through one side and times them. It runs in that side's own process."""

import asyncio
import gc
import itertools
import os
import resource
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

import attrs

from recentd.protocol.client.blocking import finish
from recentd.scripts.bench.compare.setups import SETUPS, SetupOptions, Side
from recentd.scripts.bench.corpus import Corpus, head_start
from recentd.scripts.bench.environment import cpu_seconds
from recentd.scripts.bench.numbers import percentile


@attrs.frozen(kw_only=True)
class Load:
    names: list[str]
    seconds: float
    warm_up: float  # seconds before those, not counted
    fill: int  # turns stored beforehand, at least
    rate: float | None = None  # turns a second in each conversation; None for back to back


@attrs.define
class Sample:
    seconds: float
    latencies: list[float] = attrs.Factory(list)  # sorted, once the run is over
    completed: int = 0  # within `seconds`
    degraded: int = 0
    cpu: dict[str, float] = attrs.Factory(dict)  # seconds for each turn, by process

    @property
    def rate(self) -> float:
        return self.completed / self.seconds

    @property
    def mean(self) -> float:
        return sum(self.latencies) / len(self.latencies)

    @property
    def median(self) -> float:
        return percentile(self.latencies, 0.5)

    @property
    def p99(self) -> float:
        return percentile(self.latencies, 0.99)


def prepare_process() -> None:
    os.environ.update(LANGSMITH_TRACING_V2="false", LANGSMITH_TRACING="false", OPENAI_AGENTS_DISABLE_TRACING="1")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 10_240)  # a peer may open one file for each thread
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def drive(side: str, setup: str, options: SetupOptions, load: Load, corpus: Corpus, servers: dict[str, int]) -> Sample:
    """`servers` names the other processes whose CPU time belongs to this side."""

    async def run() -> Sample:
        chosen = SETUPS[side][setup]
        async with chosen.open(options) as opened:
            run = _Run(opened, load, corpus)
            await run.fill()
            gc.freeze()  # or else every full collection walks the imported libraries, and shows up in p99
            processes = {"client": os.getpid(), **servers}
            before = {name: cpu_seconds(pid) for name, pid in processes.items()}
            await run.play(chosen.schedule)
            run.sample.cpu = {name: (cpu_seconds(pid) - before[name]) / run.turns for name, pid in processes.items()}
            gc.unfreeze()
        run.sample.latencies.sort()
        return run.sample

    return asyncio.run(run())


class _Run:
    def __init__(self, side: Side, load: Load, corpus: Corpus) -> None:
        self._side, self._load, self._corpus = side, load, corpus
        self.sample = Sample(load.seconds)
        self.turns = 0

    async def fill(self) -> None:
        for index, name in enumerate(self._load.names):
            if turns := head_start(index, self._load.fill):
                await self._side.fill(name, self._corpus.messages(index, turns, first=-turns))

    async def play(self, schedule: str) -> None:
        self._began = time.perf_counter()
        indexes = range(len(self._load.names))
        if schedule == "threads":
            with ThreadPoolExecutor(len(indexes)) as threads:
                list(threads.map(lambda index: finish(self._talk(index, _block)), indexes))
        else:
            await asyncio.gather(*(self._talk(index, asyncio.sleep, schedule == "serial") for index in indexes))

    async def _talk(self, index: int, sleep: Callable[[float], Awaitable[None]], give_way: bool = False) -> None:
        load, sample, name = self._load, self.sample, self._load.names[index]
        start = self._began + load.warm_up
        end = start + load.seconds
        for number in itertools.count():
            now = time.perf_counter()
            due = self._began + (number + index / len(load.names)) / load.rate if load.rate else now
            if max(due, now) >= end and sample.latencies:
                return
            if due > now or give_way:
                await sleep(max(0, due - now))
            degraded = await self._side.turn(name, self._corpus.turn(index, number))
            done = time.perf_counter()
            self.turns += 1
            if done >= start:
                sample.latencies.append(done - due)
                sample.completed += done < end
                sample.degraded += degraded


async def _block(seconds: float) -> None:
    time.sleep(seconds)  # noqa: ASYNC251 (this is a thread's)
