"""The real actors on trio's virtual clock, over a real SQLite store. A run is decided by its seed alone."""

import contextlib
import functools
import inspect
import itertools
import logging
import os
import random
import tempfile
from pathlib import Path

import attrs
import msgspec
import pytest
import trio
import trio.testing

from recentd.actors.config import Config
from recentd.actors.daemon import open_actors
from recentd.actors.runtime import calls, clock, threads
from recentd.actors.runtime.events import log
from recentd.actors.search import indexer
from recentd.actors.summarizer.model import ModelSummarizer
from recentd.actors.writer import steps
from recentd.protocol import requests
from recentd.protocol.errors import Unavailable
from recentd.storage.backends import open_store
from tests.simulation.fakes import Disk, Injected, Model

EPOCH = 1_800_000_000.0
LONGEST_RUN = 40_000.0  # virtual seconds, after which a run counts as stuck
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None  # nothing here waits for a real fsync
_WORDS = "the plan is to read each file and then say what has to change before we go on to the next step".split()  # noqa: SIM905


class Crash:
    """A request that crashes the conversation that serves it."""

    @property
    def __class__(self):  # `isinstance` asks for it
        raise Injected


class Call(calls.Call):
    def __init__(self, request, size):
        self.done, self.outcome = trio.Event(), None
        super().__init__(request, size, Call._finish)

    def _finish(self, outcome):
        self.outcome = outcome
        self.done.set()

    async def result(self):
        await self.done.wait()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


class Rig(logging.Handler):
    def __init__(self, nursery, data, virtual_clock, patch):
        super().__init__()
        self.nursery, self.data, self.clock, self.patch = nursery, data, virtual_clock, patch
        self.model, self.disk = Model(), Disk()
        self.config = Config(socket=data / "unused", data=data, budget=1_000)
        self.events, self.logs = [], []
        self.actors = None
        self._calls = {}
        self._numbers = itertools.count(1)

    def emit(self, record):
        self.logs.append(record)

    # The daemon.

    async def start(self, **options):
        self.config = attrs.evolve(self.config, **options)
        self.disk.real, self.disk.dead = open_store(self.data, None), False
        self._stop, self._stopped, self._life = trio.Event(), trio.Event(), trio.CancelScope()
        await self.nursery.start(self._run)

    async def stop(self):
        self._stop.set()
        await self._stopped.wait()

    async def kill(self):
        """As kill -9: from this instant nothing is stored and nobody is answered."""
        self.disk.dead, self.actors = True, None
        for call in self._calls:
            call.fail(Unavailable("the connection broke"))
        self._life.cancel()
        await self._stopped.wait()

    async def restart(self, *, abrupt=False, **options):
        await (self.kill() if abrupt else self.stop())
        await self.start(**options)

    async def _run(self, task_status):
        summarizer = ModelSummarizer(
            self.model, input_tokens=self.config.llm_input_tokens, timeout=self.config.llm_timeout
        )
        with self._life:
            async with open_actors(self.config, self.disk, summarizer) as self.actors:
                self.actors.services.monitor.watchers.add(self.events.append)
                task_status.started()
                await self._stop.wait()
        assert all(call.done.is_set() for call in self._calls), "the daemon stopped without answering a caller"
        self.actors, self._calls = None, {}
        self.disk.real.close()
        self._stopped.set()

    # Requests.

    async def send(self, op, name, **fields):
        """Hands a request in, and returns without waiting for its answer."""
        size = 0
        if "messages" in fields:
            fields["messages"] = [msgspec.Raw(msgspec.msgpack.encode(message)) for message in fields["messages"]]
            size = sum(map(len, fields["messages"]))
        call = Call(Crash() if op == "crash" else getattr(requests, op.title())(conversation=name, **fields), size)
        if self.actors is None:
            call.fail(Unavailable("nobody is listening"))
        else:
            self._calls[call] = None
            await self.actors.supervisor.deliver(name, call)
        return call

    async def ask(self, op, name, **fields):
        return await (await self.send(op, name, **fields)).result()

    def messages(self, family, count, words=40):
        """A user and an assistant in turn. `family` goes into their marks, and must be lower-case letters."""
        return [{"role": ("user", "assistant")[at % 2], "content": self.text(family, words)} for at in range(count)]

    def text(self, family, words):
        return " ".join([f"mark{family}{next(self._numbers)}", *itertools.islice(itertools.cycle(_WORDS), words)])

    async def say(self, name, count, words=40):
        """Appends to a conversation whose name is its family. 14 messages pass `soft`, and 24 the budget."""
        messages = self.messages(name.rstrip("0123456789"), count, words)
        await self.ask("append", name, messages=messages)
        return messages

    async def history(self, name):
        page = await self.ask("history", name, limit=10_000)
        return unpacked(entry.message for entry in page.entries)

    async def outcomes(self, name):
        return [(job.kind, job.outcome) for job in reversed((await self.ask("jobs", name, limit=1_000)).jobs)]

    # Looking on.

    def status(self):
        return self.actors.router.status()

    def stored(self, name):
        """The messages on disk, read past the actors."""
        stored = self.disk.real.load(name)
        entries = self.disk.real.entries(stored.head.id, 1, 2**31, max_bytes=2**40) if stored else []
        return unpacked(entry.message for entry in entries)

    def seen(self, kind):
        return [event for event in self.events if event.kind == kind]

    async def until(self, condition, within=600):
        with trio.fail_after(within):
            while not condition():  # noqa: ASYNC110 (the clock is virtual)
                await trio.sleep(0.1)

    async def skip(self, seconds):
        """Like sleeping, without the cost of each timer on the way."""
        self.clock.jump(seconds)
        await trio.sleep(1)

    @property
    def bugs(self):
        """The exceptions in the log that nobody injected."""
        errors = [record.exc_info[1] for record in self.logs if record.exc_info]
        return [error for error in errors if ExceptionGroup("", [error]).split(Injected)[1]]


def unpacked(messages):
    return [msgspec.msgpack.decode(message) for message in messages]


def simulate(scenario, seed=0, **options):
    """Runs `await scenario(rig)` on a started daemon, and returns its result."""
    delays = random.Random(seed)
    virtual_clock = trio.testing.MockClock(autojump_threshold=0)

    async def in_thread(work, *args, **_):
        # As with a thread: other tasks run before and after the work, and once begun it is not cancelled.
        await trio.lowlevel.checkpoint_if_cancelled()
        with trio.CancelScope(shield=True):
            await trio.sleep(delays.choice((0, 0, 0, 0.002, 0.03)))
            try:
                return work(*args)
            finally:
                await trio.sleep(delays.choice((0, 0, 0, 0.002, 0.03)))

    async def main(data):
        async with trio.open_nursery() as nursery:
            rig = Rig(nursery, data, virtual_clock, patch)
            patch.setattr(log, "handlers", [rig])
            try:
                with trio.fail_after(LONGEST_RUN):
                    await rig.start(**options)
                    result = await scenario(rig)
                    await rig.stop()
            finally:
                rig.disk.dead = True
                rig.disk.real.close()
                if rig.bugs:
                    raise rig.bugs[0]
        return result

    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(clock, "now", lambda: EPOCH + virtual_clock.current_time())
        patch.setattr(clock, "cpu_seconds", lambda: 0.0)
        patch.setattr(trio.to_thread, "run_sync", in_thread)
        patch.setattr(threads, "run", lambda work, _: in_thread(work))
        patch.setattr(threads, "read", in_thread)
        patch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)  # the hook that Hypothesis uses
        patch.setattr(trio._core._run, "_r", random.Random(seed))
        patch.setattr(random, "random", random.Random(seed).random)
        patch.setattr(indexer, "REST_SECONDS", 30.0)  # or its ticks would be most of the work
        if seed % 2:  # then many appends and forks are written in steps
            patch.setattr(steps, "STEP_ROWS", 8)
            patch.setattr(steps, "STEP_BYTES", 2_000)
        patch.setattr(log, "propagate", False)
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="recentd-", dir=_IN_MEMORY))
        return trio.run(main, Path(folder), clock=virtual_clock)


def simulated(**options):
    """Makes a test of `async def test(rig, ...)`. The options are those of Config."""

    def decorate(scenario):
        def test(**arguments):
            simulate(functools.partial(scenario, **arguments), **options)

        test.__signature__ = inspect.Signature(list(inspect.signature(scenario).parameters.values())[1:])
        return test

    return decorate
