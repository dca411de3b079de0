"""What the benchmarks share: a process for each side (recentd or a peer), and rounds that alternate the sides."""

import asyncio
import contextlib
import itertools
import multiprocessing
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import attrs
import click

from recentd.protocol import AsyncClient
from recentd.scripts.bench.compare.driver import Load, Sample, drive, prepare_process
from recentd.scripts.bench.compare.figures import Figure, Unit
from recentd.scripts.bench.compare.setups import BUDGET, PACKAGES, RECENTD, REDIS, SETUPS, SetupOptions
from recentd.scripts.bench.corpus import Corpus
from recentd.scripts.bench.environment import PREFIX, Model, run_concurrently
from recentd.scripts.bench.numbers import quantity
from recentd.scripts.testing.process import TIMEOUT_SECONDS, DaemonProcess

T = TypeVar("T")

CONVERSATIONS = 64
FILL_TURNS = 12  # 40% of the budget, where a window starts after a step


@attrs.frozen(kw_only=True)
class Trial:
    """A side under a load. Each run of it has new conversations, and a new server if the side has one."""

    side: str = RECENTD
    setup: str = "asyncio"
    conversations: int = CONVERSATIONS
    rate: float | None = None
    latency: float = 0.0
    down: bool = False
    decode: bool = True
    fill: int = FILL_TURNS
    names: Sequence[str] = ()  # conversations that are there already
    daemon: Mapping[str, Any] = {}


@attrs.define
class Bench:
    corpus: Corpus
    model: Model
    stack: contextlib.ExitStack
    seconds: float  # for each side of a ratio, over all rounds
    rounds: int
    scale: float
    store: str | None
    _processes: dict[str, ProcessPoolExecutor] = attrs.field(factory=dict, init=False)
    _runs: Iterator[int] = attrs.field(factory=itertools.count, init=False)
    built: dict[str, Any] = attrs.field(factory=dict, init=False)  # by one part, for the next

    def scaled(self, size: int) -> int:
        return max(2, round(size * self.scale))

    def folder(self) -> Path:
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="recentd-")))

    def daemon(self, **options: Any) -> DaemonProcess:
        self.model.set_behaviour()
        return DaemonProcess(**{"budget": BUDGET, **self.model.options, **options})

    def best(self, trial: Trial, cost: Callable[[Sample], float]) -> Trial:
        """The side's best set-up under this load, by a short run of each."""
        tried = [attrs.evolve(trial, setup=setup) for setup in SETUPS[trial.side]]
        return min(tried, key=lambda each: cost(self.run(each, self.seconds / 6)))

    def alternate(self, trials: Mapping[str, Trial], stretch: float = 1) -> dict[str, list[Sample]]:
        """Runs each trial once a round, every other round in reverse, so that drift affects all equally."""
        samples: dict[str, list[Sample]] = {label: [] for label in trials}
        for number in range(self.rounds):
            for label in reversed(list(trials)) if number % 2 else trials:
                samples[label].append(self.run(trials[label], stretch * self.seconds / self.rounds))
        return samples

    def run(self, trial: Trial, seconds: float) -> Sample:
        with self._serving(trial) as (path, servers):
            return self.start(trial, seconds, path, servers).result()

    def start(self, trial: Trial, seconds: float, path: Path, servers: dict[str, int]) -> "Future[Sample]":
        if trial.side not in self._processes:
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), prepare_process)
            self._processes[trial.side] = self.stack.enter_context(process)
        run = next(self._runs)
        names = list(trial.names) or [f"{PREFIX}{run}-{index}" for index in range(trial.conversations)]
        load = Load(names=names, seconds=seconds, warm_up=seconds / 4, fill=trial.fill, rate=trial.rate)
        options = SetupOptions(path, trial.latency, trial.decode)
        return self._processes[trial.side].submit(drive, trial.side, trial.setup, options, load, self.corpus, servers)

    @contextlib.contextmanager
    def _serving(self, trial: Trial) -> Iterator[tuple[Path, dict[str, int]]]:
        """No server outlives its run, so none does deferred work in another side's time."""
        if trial.side == RECENTD:
            with self.daemon(**trial.daemon) as daemon:
                self.model.set_behaviour(latency=trial.latency, down=trial.down)
                yield daemon.socket, {"daemon": daemon.pid, "model": self.model.pid}
        elif trial.side == REDIS:
            with redis_server() as (socket, pid):
                yield socket, {"server": pid}
        else:
            with tempfile.TemporaryDirectory(prefix="recentd-") as folder:
                yield Path(folder), {}


@contextlib.contextmanager
def redis_server() -> Iterator[tuple[Path, int]]:
    """Its socket and its process id."""
    options = {"port": "0", "unixsocket": "socket", "appendonly": "yes", "appendfsync": "always", "save": ""}
    options["auto-aof-rewrite-percentage"] = "0"
    command = ["redis-server", *(word for name, value in options.items() for word in (f"--{name}", value))]
    with (
        tempfile.TemporaryDirectory(prefix="recentd-") as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server,
    ):
        try:
            socket, deadline = Path(folder, "socket"), time.monotonic() + TIMEOUT_SECONDS
            while not socket.exists():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise click.ClickException("redis-server did not start")
                time.sleep(0.01)
            yield socket, server.pid
        finally:
            server.kill()


def versions() -> dict[str, str]:
    """Of the peers' packages that are installed."""
    found = {}
    for package in itertools.chain(*PACKAGES.values()):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def missing_requirement(side: str) -> str | None:
    if set(PACKAGES[side]) - versions().keys():
        return "needs `pip install 'recentd[compare]'`"
    return "needs redis-server on PATH" if side == REDIS and not shutil.which("redis-server") else None


def for_each(socket: Path, count: int, work: Callable[[AsyncClient, int], Awaitable[object]]) -> None:
    """`run_concurrently`, for blocking code, with a client."""

    async def run() -> None:
        async with AsyncClient(socket) as client:
            await run_concurrently(count, lambda number: work(client, number))

    asyncio.run(run())


def median_of(measure: str, rounds: Sequence[float], unit: Unit, note: str = "", **target: Any) -> Figure:
    spread = f"rounds {quantity(min(rounds), unit)} to {quantity(max(rounds), unit)}" if len(rounds) > 1 else ""
    note = "; ".join(filter(None, (note, spread)))
    return Figure(measure, statistics.median(rounds), unit, note, rounds=list(rounds), **target)


def ratio(measure: str, ours: Sequence[T], theirs: Sequence[T], of: Callable[[T], float], **target: Any) -> Figure:
    """The median of the ratios within each round."""
    rounds = [of(one) / of(other) for one, other in zip(ours, theirs, strict=True) if of(other)]
    if not rounds:
        return Figure(measure, None, "x", "the other side finished no turn; raise --seconds", **target)
    return median_of(measure, rounds, "x", **target)


def degraded_share(samples: Sequence[Sample], **target: Any) -> Figure:
    share = sum(sample.degraded for sample in samples) / sum(len(sample.latencies) for sample in samples)
    return Figure("recentd's replies degraded", 100 * share, "%", **target)


def cpu_note(samples: Sequence[Sample]) -> str:
    each = {name: statistics.median(sample.cpu[name] for sample in samples) for name in samples[0].cpu}
    return "CPU µs a turn: " + ", ".join(f"{name} {seconds * 1e6:,.0f}" for name, seconds in each.items())
