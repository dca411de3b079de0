"""What a benchmark runs on: the fake model's process, the user's database, and the machine."""

import asyncio
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import attrs
import click
import httpx
import psutil

from recentd.protocol import Client
from recentd.protocol.limits import MIB
from recentd.scripts.testing.process import DaemonProcess
from recentd.storage.backends import open_store
from recentd.storage.store import CannotOpen

SUMMARY_TOKENS = 500
PREFIX = "loadtest-"  # of every conversation that a measurement makes
_AT_ONCE = 64


@attrs.frozen
class Model:
    url: str
    pid: int
    _http: httpx.Client

    @property
    def options(self) -> dict[str, Any]:
        """What a daemon needs to use it."""
        return {"llm_url": self.url, "llm_model": "fake"}

    def set_behaviour(self, *, latency: float = 0.0, down: bool = False) -> int:
        """Returns how many requests it has had so far."""
        reply = {"kind": "server_error"} if down else {"latency": latency, "tokens": SUMMARY_TOKENS}
        response = self._http.post(httpx.URL(self.url).join("/control"), json={"default": reply})
        return int(response.raise_for_status().json()["requests"])


@contextmanager
def model_process() -> Iterator[Model]:
    command = [sys.executable, "-P", "-m", "recentd.scripts.fake_llm", f"--tokens={SUMMARY_TOKENS}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip() if process.stdout else ""
            if not url:
                raise click.ClickException("the fake model did not start")
            with httpx.Client(trust_env=False, timeout=60) as http:
                yield Model(url, process.pid, http)
        finally:
            process.terminate()


@contextmanager
def empty_database(url: str | None) -> Iterator[None]:
    """Refuses a database that is in use, where the fake model would summarise real conversations, and empties it."""
    if url is None:
        yield
        return
    try:
        with tempfile.TemporaryDirectory() as folder, closing(open_store(Path(folder), url)) as store:
            if store.listings("", None, 1):
                raise click.ClickException(f"{store.address} holds conversations; measure on an empty database")
    except CannotOpen as error:
        raise click.ClickException(str(error)) from None
    try:
        yield
    finally:
        with DaemonProcess(store=url) as daemon, Client(daemon.socket) as client:
            for name in client.list(PREFIX):
                client.conversation(name).delete()


async def run_concurrently(count: int, work: Callable[[int], Awaitable[object]]) -> None:
    """Does `work` for each number below `count`, many at a time."""
    numbers = iter(range(count))

    async def worker() -> None:
        for number in numbers:
            await work(number)

    workers = [asyncio.create_task(worker()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for each in workers:
            each.cancel()


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def machine() -> dict[str, Any]:
    return {
        "recentd": version("recentd"),
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / MIB / 1024),
        "load": round(os.getloadavg()[0], 1),
        "fsync_ms": round(_fsync_seconds() * 1000, 3),
    }


def describe(facts: dict[str, Any]) -> str:
    return (
        "recentd {recentd}, Python {python}, {system}, {cores} cores, {memory_gb} GB, "
        "fsync {fsync_ms} ms, load average {load} at the start"
    ).format(**facts)


def _fsync_seconds() -> float:
    """In the temporary folder, where every store is put. Next to nothing means that it is no real disk."""
    times = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(21):
            file.write(bytes(4_096))
            began = time.perf_counter()
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return statistics.median(times)
