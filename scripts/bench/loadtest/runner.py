"""Runs a scenario: prepares the conversations, sends their turns, and reads everything back."""

import asyncio
import contextlib
import gc
import itertools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from recentd.protocol import AsyncClient, AsyncConversation, CannotFit, Context, Policy, RecentdError, Unavailable
from recentd.scripts.bench import corpus
from recentd.scripts.bench.environment import empty_database, machine, model_process, run_concurrently
from recentd.scripts.bench.loadtest.cluster import Cluster, FaultRecord
from recentd.scripts.bench.loadtest.conversation import PINNED_SEQ, ScriptedConversation
from recentd.scripts.bench.loadtest.promises import FITS, NO_LOSS, NO_STALL, PromiseChecker, Verdict
from recentd.scripts.bench.loadtest.scenario import Kill, Scenario
from recentd.scripts.bench.loadtest.timeline import Point, Spread, Timeline
from recentd.scripts.cli.terminal import progress
from recentd.scripts.testing.process import TIMEOUT_SECONDS, DaemonProcess
from recentd.scripts.testing.validator import Validator

T = TypeVar("T")

# A costly check takes about 2 ms of the loop that times the turns. At this pace that stays outside the p99.
_CHECK_EVERY = 0.5
_SEARCHED = 8
_FAILOVER_PAUSE = 0.05


class Result(Struct):
    scenario: Scenario
    machine: dict[str, Any]
    budget: int
    turns: int
    unsent: int  # paced turns that were still behind a late one at the end
    degraded: int
    model_requests: int
    latency_ms: Spread | None
    tokens: Spread | None
    faults: list[FaultRecord]
    promises: list[Verdict]
    timeline: list[Point]

    @property
    def breached(self) -> str:
        """The names of the breached promises; empty if none."""
        return ", ".join(verdict.promise.lower() for verdict in self.promises if verdict.breaches)


def run_scenario(scenario: Scenario, store: str | None, restart_command: str | None) -> Result:
    if scenario.transcript:
        text = corpus.replayed(Path(scenario.transcript))
    else:
        text = corpus.sized(None, scenario.user_tokens, scenario.assistant_tokens)
    with empty_database(store), model_process() as model, contextlib.ExitStack() as stack:
        daemons = []
        for _ in range(scenario.daemons):
            daemons.append(stack.enter_context(DaemonProcess(store=store, **model.options, **scenario.daemon)))
            stack.callback(
                daemons[-1].kill
            )  # a stop would write every recent.json, into a folder that is about to be deleted
        return asyncio.run(_Runner(Cluster(scenario, model, daemons, restart_command), text).run())


class _Runner:
    def __init__(self, cluster: Cluster, text: corpus.Corpus) -> None:
        self._cluster, self._scenario = cluster, cluster.scenario
        # The ledger is bounded, and a transcript may have more identifiers of its own in play than it holds.
        names_a_file = not self._scenario.transcript
        self._scripts = [
            ScriptedConversation(text, index, names_a_file) for index in range(self._scenario.conversations)
        ]
        self._timeline = Timeline(self._scenario.seconds)
        validator = Validator([message for turn in text.ring for message in turn])
        self._checker = PromiseChecker(Policy(), self._scenario.stall, validator, cluster.interruptions)
        longest_kill = max((fault.seconds for fault in self._scenario.faults if isinstance(fault, Kill)), default=0)
        self._patience = TIMEOUT_SECONDS + longest_kill
        # A lone daemon is waited for by the client itself. Of several, the next is tried, as a load balancer would.
        retry_for = self._patience if len(cluster.daemons) == 1 else 0
        self._clients = [AsyncClient(daemon.socket, retry_for=retry_for) for daemon in cluster.daemons]
        self._unanswered: set[int] = set()
        self._unsent = 0
        self._check_at = 0.0

    async def run(self) -> Result:
        facts = machine()
        try:
            await self._for_each("Preparing", self._prepare)
            prepared = self._cluster.model.set_behaviour()
            await self._load()
            model_requests = self._cluster.model.set_behaviour() - prepared
            for daemon in self._cluster.crashed():
                await asyncio.to_thread(daemon.start)
            await self._for_each("Verifying", self._verify)
        finally:
            for client in self._clients:
                await client.aclose()
        timeline, points = self._timeline, self._timeline.points()
        if self._scenario.flat:
            self._checker.flat("megabytes of memory", [point.memory_mb for point in points if point.memory_mb])
            self._checker.flat("descriptors", [point.descriptors for point in points if point.descriptors])
        return Result(
            scenario=self._scenario,
            machine=facts,
            budget=self._checker.policy.budget,
            turns=timeline.turns,
            unsent=self._unsent,
            degraded=timeline.degraded,
            model_requests=model_requests,
            latency_ms=timeline.latency_ms(),
            tokens=timeline.tokens(),
            faults=sorted(self._cluster.marks, key=lambda mark: mark.start),
            promises=self._checker.verdicts(),
            timeline=points,
        )

    async def _for_each(self, title: str, work: Callable[[ScriptedConversation], Awaitable[None]]) -> None:
        with progress(title, len(self._scripts)) as advance:

            async def one(index: int) -> None:
                await work(self._scripts[index])
                advance(1)

            await run_concurrently(len(self._scripts), one)

    async def _prepare(self, script: ScriptedConversation) -> None:
        chat = self._clients[script.index % len(self._clients)].conversation(script.name)
        if self._scenario.policy or script.index == 0:
            self._checker.policy = await chat.configure(**self._scenario.policy)
        script.turns = 1 + corpus.head_start(script.index, self._scenario.history)
        script.seq = await chat.append(script.messages(script.turns))
        await chat.pin(PINNED_SEQ)
        script.tokens = (await chat.context()).tokens

    async def _load(self) -> None:
        gc.freeze()  # or else a full collection, walking the libraries and the text, shows up as latency
        self._cluster.begin()
        talks = [asyncio.create_task(self._talk(script)) for script in self._scripts]
        faults = [asyncio.create_task(self._cluster.inject(fault)) for fault in self._scenario.faults]
        try:
            if await self._watch(faults):
                await asyncio.gather(*faults)
                ended, hung = await asyncio.wait(talks, timeout=self._patience)
                await asyncio.gather(*ended)
                if hung:
                    self._checker.breach(NO_STALL, f"{len(hung)} turns had no answer {self._patience:g} s past the end")
        finally:
            for task in talks + faults:
                task.cancel()
            await asyncio.wait(talks + faults)
            gc.unfreeze()

    async def _watch(self, faults: list[asyncio.Task[None]]) -> bool:
        """Samples the daemons until the time is over. False if one died first."""
        cluster, shown = self._cluster, 0
        with progress("Playing, seconds", round(self._scenario.seconds)) as advance:
            while (now := cluster.now()) < self._scenario.seconds:
                for daemon in cluster.crashed():
                    last_words = daemon.log.strip().rpartition("\n")[2]
                    self._checker.breach(NO_STALL, f"a daemon exited by itself at {now:.1f} s: {last_words}")
                    return False
                await asyncio.gather(*(fault for fault in faults if fault.done()))  # raises what one raised
                if resource_usage := cluster.resource_usage():
                    self._timeline.at(now).memory_mb, self._timeline.at(now).descriptors = resource_usage
                advance(int(now) - shown)
                shown = int(now)
                await asyncio.sleep(min(self._timeline.width / 2, 0.5))
        return True

    async def _talk(self, script: ScriptedConversation) -> None:
        scenario, now = self._scenario, self._cluster.now
        due = scenario.due_after(0, script.index / len(self._scripts)) if scenario.rate else now()
        while max(due, now()) < scenario.seconds:
            if due > now():
                await asyncio.sleep(due - now())
            try:
                await self._turn(script, due)
            except RecentdError as error:
                promise = FITS if isinstance(error, CannotFit) else NO_STALL
                self._checker.breach(promise, f"{script.name}: {error.code} at {now():.1f} s: {error.message}")
                return
            due = scenario.due_after(due) if scenario.rate else now()
        while scenario.rate and due < scenario.seconds:
            self._unsent += 1
            due = scenario.due_after(due)

    async def _turn(self, script: ScriptedConversation, due: float) -> None:
        sent, key, began = script.turn(script.turns), f"turn-{script.turns}", self._cluster.now()
        self._unanswered.add(script.index)
        context: Context = await self._ask(script, lambda chat: chat.turn(*sent, key=key))
        messages = context.messages
        ended = self._cluster.now()
        self._unanswered.remove(script.index)
        self._timeline.add(due, ended, context.tokens, context.degraded)
        self._checker.turn(script, sent, context, began, ended)
        script.turns, script.seq, script.tokens = script.turns + 1, context.seq, context.tokens
        if ended >= self._check_at:
            self._check_at = ended + _CHECK_EVERY
            self._checker.context(script, messages)

    async def _verify(self, script: ScriptedConversation) -> None:
        async def history(chat: AsyncConversation) -> list[Any]:
            return [entry.message async for entry in chat.entries()]

        in_doubt = script.index in self._unanswered
        try:
            async with asyncio.timeout(10 * TIMEOUT_SECONDS):
                self._checker.history(script, await self._ask(script, history), in_doubt=in_doubt)
                if script.index < _SEARCHED:
                    self._checker.search(script, await self._ask(script, lambda chat: chat.search(script.ticket)))
                if not in_doubt:
                    context = await self._ask(script, lambda chat: chat.context(wait=0))
                    self._checker.context(script, context.messages)
        except (RecentdError, TimeoutError) as error:
            self._checker.breach(NO_LOSS, f"{script.name} cannot be read back: {str(error) or 'no answer'}")

    async def _ask(self, script: ScriptedConversation, request: Callable[[AsyncConversation], Awaitable[T]]) -> T:
        """Each turn of a conversation goes to the next daemon."""
        deadline = self._cluster.now() + self._patience
        for attempt in itertools.count():
            client = self._clients[(script.index + script.turns + attempt) % len(self._clients)]
            try:
                return await request(client.conversation(script.name))
            except Unavailable:
                if self._cluster.now() >= deadline:
                    raise
                if (attempt + 1) % len(self._clients) == 0:
                    await asyncio.sleep(_FAILOVER_PAUSE)
        raise AssertionError("unreachable")
