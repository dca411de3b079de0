"""The processes under test, and the faults that are injected into them."""

import asyncio
import contextlib
import subprocess
import time
from collections.abc import Iterator
from functools import partial

import attrs
import click
import psutil
from msgspec import Struct

from recentd.scripts.bench.environment import Model
from recentd.scripts.bench.loadtest.promises import Interruption
from recentd.scripts.bench.loadtest.scenario import Burst, Fault, Kill, Outage, Scenario, Slow
from recentd.scripts.bench.numbers import MEGABYTE
from recentd.scripts.testing.process import TIMEOUT_SECONDS, DaemonProcess


class FaultRecord(Struct):
    """A fault as it really happened."""

    kind: str
    start: float
    end: float


@attrs.define
class Cluster:
    scenario: Scenario
    model: Model
    daemons: list[DaemonProcess]
    restart_command: str | None
    marks: list[FaultRecord] = attrs.Factory(list)
    interruptions: list[Interruption] = attrs.Factory(list)
    _began: float = 0.0
    _model_faults: list[Outage | Slow] = attrs.Factory(list)
    _killed: set[DaemonProcess] = attrs.Factory(set)
    _database: asyncio.Lock = attrs.Factory(asyncio.Lock)  # a daemon refuses to start while the database is down

    def begin(self) -> None:
        self._set_model()
        self._began = time.perf_counter()

    def now(self) -> float:
        return time.perf_counter() - self._began

    async def inject(self, fault: Fault) -> None:
        await asyncio.sleep(fault.at - self.now())
        start = self.now()
        if isinstance(fault, Burst):  # each conversation raises its own rate
            await self._sleep_within_run(fault.seconds)
        elif isinstance(fault, Outage | Slow):
            self._model_faults.append(fault)
            await asyncio.to_thread(self._set_model)
            await self._sleep_within_run(fault.seconds)
            self._model_faults.remove(fault)
            await asyncio.to_thread(self._set_model)
        else:
            with self._interruption():
                await (self._kill(fault) if isinstance(fault, Kill) else self._restart_database())
        self.marks.append(FaultRecord(fault.kind, round(start, 3), round(self.now(), 3)))

    def crashed(self) -> list[DaemonProcess]:
        """The daemons that exited without being killed."""
        return [daemon for daemon in self.daemons if not daemon.running and daemon not in self._killed]

    def resource_usage(self) -> tuple[float, int] | None:
        """The megabytes and descriptors of all daemons, if all are up."""
        if self._killed:
            return None
        try:
            processes = [psutil.Process(daemon.pid) for daemon in self.daemons]
            memory = sum(process.memory_info().rss for process in processes)
            return round(memory / MEGABYTE, 1), sum(process.num_fds() for process in processes)
        except psutil.Error:
            return None

    async def _sleep_within_run(self, seconds: float) -> None:
        await asyncio.sleep(min(seconds, self.scenario.seconds - self.now()))

    def _set_model(self) -> None:
        faults = list(self._model_faults)
        latency = max((fault.latency for fault in faults if isinstance(fault, Slow)), default=self.scenario.latency)
        self.model.set_behaviour(latency=latency, down=any(isinstance(fault, Outage) for fault in faults))

    async def _kill(self, fault: Kill) -> None:
        daemon = self.daemons[fault.daemon - 1]
        if daemon in self._killed:  # still down from the last one
            return
        self._killed.add(daemon)
        await asyncio.to_thread(daemon.kill)
        await self._sleep_within_run(fault.seconds)
        async with self._database:
            await asyncio.to_thread(daemon.start)
        self._killed.remove(daemon)

    async def _restart_database(self) -> None:
        assert self.restart_command
        restart = partial(subprocess.run, self.restart_command, shell=True, check=True, stdout=subprocess.DEVNULL)
        try:
            async with self._database:
                await asyncio.to_thread(restart, timeout=TIMEOUT_SECONDS)
        except subprocess.SubprocessError as error:
            raise click.ClickException(f"--restart-command failed: {error}") from None

    @contextlib.contextmanager
    def _interruption(self) -> Iterator[None]:
        away = Interruption(self.now())
        self.interruptions.append(away)
        yield
        away.end = self.now()
