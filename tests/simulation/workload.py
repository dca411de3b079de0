"""Random users, and the weather that they work in."""

import contextlib
import itertools
import json
import random
from functools import partial

import trio

from recentd.actors.conversation.loading import load_window
from recentd.actors.supervisor import actor as supervisor
from recentd.protocol.errors import (
    BadRequest,
    CannotFit,
    Conflict,
    Internal,
    NotFound,
    RecentdError,
    StorageFailed,
    SummaryFailed,
    Unavailable,
)
from recentd.protocol.policy import Policy
from recentd.storage.recent_files import folder_name
from tests.simulation.fakes import ENDPOINT_FAULTS, FAULTS, MARK
from tests.simulation.inputs import BUDGETS, Author, policy_changes
from tests.simulation.invariants import check_context, check_recall, check_refusal, check_status, marks_to_summarise
from tests.simulation.rig import unpacked

PASSING = (StorageFailed, Unavailable, Internal)
STEPS = 18


class User:
    """Owns one conversation, and knows what the daemon has acknowledged of it."""

    def __init__(self, rig, chance, family, name, everyone, history=()):
        self.rig, self.chance, self.family, self.name, self.everyone = rig, chance, family, name, everyone
        self.history = list(history)
        self.author = Author(chance, partial(rig.text, family))
        self.policy = Policy()  # but for its budget, which a restart may change
        self.in_use = False  # it has stored a message since it was last closed
        self._keys = itertools.count()
        everyone.append(self)

    async def play(self, steps):
        weights = {
            self.talk: 14, self.talk_once: 3, self.pour: 1, self.compact: 2, self.bring_summary: 0.5, self.rewind: 1.5,
            self.fork: 0.5, self.pin: 1, self.configure: 1, self.close: 1.5, self.delete: 0.5, self.crash: 1,
            self.sync: 1.5, self.recall: 1,
        }  # fmt: skip
        if self.chance.random() < 0.5:
            await self.configure()
        for _ in range(steps):
            await self.chance.choices(list(weights), list(weights.values()))[0]()
            await self.check()
            await trio.sleep(self.chance.choice((0, 0, 0, 0.01, 0.5, 2, 6)))

    async def insist(self, op, **fields):
        """As a client does: the same request again, until its answer is final."""
        pause, deadline = 0.1, trio.current_time() + 3_600
        while True:
            try:
                return await self.rig.ask(op, self.name, **fields)
            except PASSING:
                assert trio.current_time() < deadline, f"`{op}` keeps failing"
                await trio.sleep(pause := min(2 * pause, 10))

    async def check(self):
        context = None
        try:
            context = await self.insist("context", wait=0)
            check_context(context, self.history, self.rig.model, self.policy)
        except CannotFit as error:
            check_refusal(error, self.policy)
        check_status(await self.insist("status"), self.history, self.rig.model)
        if self.rig.actors:
            assert self.rig.stored(self.name) == self.history, "the disk does not hold what was acknowledged"
        return context

    async def talk(self):
        """Several clients at once, each with its own key."""
        if not self.history and self.chance.random() < 0.5:
            await self._store([[{"role": "system", "content": self.rig.text(self.family, 20)}]])
        await self._store([self.author.batch() for _ in range(self.chance.choice((1, 1, 2, 4)))])

    async def pour(self):
        await self._store([self.author.batch(self.chance.choice((10, 30)))])

    async def _store(self, batches):
        seqs, contexts = {}, []

        async def client(messages, op):
            key = str(next(self._keys))
            try:
                result = await self.insist(op, messages=messages, key=key)
                contexts.extend([result] if op == "turn" else [])
            except CannotFit:
                pass
            if op == "turn":  # its context may be of a later moment, but the key knows its own place
                result = await self.insist("append", messages=messages, key=key)
            seqs[result.seq] = messages

        async with trio.open_nursery() as nursery:
            for messages in batches:
                nursery.start_soon(client, messages, self.chance.choice(("append", "turn")))
        assert len(seqs) == len(batches)
        for seq, messages in sorted(seqs.items()):
            self.history += messages
            assert seq == len(self.history), "a message was lost or doubled"
        for context in contexts:
            check_context(context, self.history[: context.seq], self.rig.model, self.policy)
        self.in_use = True

    async def talk_once(self):
        """With no key and no retry: a batch that was not acknowledged is stored whole or not at all."""
        messages, began = self.author.batch(), trio.current_time()
        try:
            await self.rig.ask("append", self.name, messages=messages)
            assert trio.current_time() - began < 2, "an append waited for the model"
        except PASSING:
            await self.rig.until(lambda: self.rig.actors)
            if len(self.rig.stored(self.name)) == len(self.history):
                return
            refused = self.rig.disk.refused_reads
            while (await self.insist("status")).gauge.seq == len(self.history):
                assert self.rig.disk.refused_reads > refused, "memory lags a disk that can be read"
                refused = self.rig.disk.refused_reads
                await trio.sleep(1)
        self.history += messages

    async def compact(self):
        call = await self.rig.send("compact", self.name)
        if self.chance.random() < 0.5:
            return  # it races whatever comes next
        try:
            if (await call.result()).outcome == "merged":
                assert (await self.insist("status")).memo, "`merged`, but there is no memo"
        except (SummaryFailed, *PASSING):
            pass

    async def bring_summary(self):
        if self.history:
            covered = self._any_seq() + 1
            memo = self.rig.model.memo_of(marks_to_summarise(self.history[:covered]))
            await self.insist("compact", summary=memo, covered=covered)

    def _any_seq(self):
        """Before the last, and often near it."""
        places = range(len(self.history))
        return self.chance.choice(places[-3:] if self.chance.random() < 0.5 else places)

    async def sync(self):
        kept = self._any_seq() if self.history and self.chance.random() < 0.5 else len(self.history)
        messages = self.history[:kept] + self.author.batch()
        with contextlib.suppress(CannotFit):
            await self.insist("sync", messages=messages, wait=0)
        self.history = messages

    async def recall(self):
        with contextlib.suppress(CannotFit):
            context = await self.insist("context", wait=0, query="change the plan")
            check_recall(context, self.history, self.policy)

    async def rewind(self):
        if self.history:
            seq = self._any_seq()
            await self.insist("rewind", seq=seq)
            del self.history[seq:]

    async def fork(self):
        if self.history:
            seq, name = self._any_seq(), f"{self.family}{len(self.everyone)}-{next(self._keys)}"
            copy = User(self.rig, self.chance, self.family, name, self.everyone, self.history[:seq])
            copy.policy, copy.author = self.policy, self.author
            copy._keys = self._keys  # the fork knows those that were used
            with contextlib.suppress(Conflict):  # an attempt whose answer was lost has made it, as the check will show
                await self.insist("fork", to=name, seq=seq)
            await copy.check()
            await copy.play(2)

    async def pin(self):
        with contextlib.suppress(NotFound):
            await self.insist(self.chance.choice(("pin", "unpin")), seq=self.chance.randint(1, len(self.history) + 1))

    async def configure(self):
        with contextlib.suppress(BadRequest):
            self.policy = (await self.insist("configure", policy=policy_changes(self.chance))).policy

    async def close(self):
        self.in_use = False
        await self.insist("close")

    async def delete(self):
        await self.insist("delete")
        self.history, self.in_use, self.policy = [], False, Policy()
        assert not self.file.exists()

    async def crash(self):
        for _ in range(self.chance.choice((1, 1, 1, 6))):
            with contextlib.suppress(RecentdError):
                await self.rig.ask("crash", self.name)

    @property
    def file(self):
        return self.rig.data / "conversations" / folder_name(self.name) / "recent.json"


async def weather(rig, chance, calm):
    """Every few seconds the model or the disk changes its mood, or the daemon restarts with another budget."""

    def mood(kinds):
        share = chance.choice((0, 0, 0.1, 0.4, 1))
        kinds = chance.sample(kinds, chance.randint(1, min(3, len(kinds))))
        return lambda *_: chance.choice(kinds) if chance.random() < share else "ok"

    spell = chance.choice((1, 4, 4, 20))
    while True:
        with trio.move_on_after(chance.expovariate(1 / spell)):
            await calm.wait()
            return
        match chance.choices(("model", "outage", "commits", "reads", "mend", "restart"), (4, 1, 3, 0.7, 3, 1.5))[0]:
            case "model":
                rig.model.behave = mood(FAULTS)
            case "outage":
                rig.model.script(then=chance.choice(list(ENDPOINT_FAULTS)))
            case "commits":
                rig.disk.on_commit = mood(["refuse", "lie", "bug"])
            case "reads":
                rig.disk.on_read = mood(["refuse", "bug"])
            case "mend":
                rig.disk.mend()
            case "restart":
                await rig.restart(abrupt=chance.random() < 0.6, budget=chance.choice(BUDGETS))


async def scenario(seed, rig):
    """Returns a trace of the run."""
    chance, calm, users = random.Random(seed), trio.Event(), []
    rig.model.latency = lambda: chance.choice((0, 0.01, 0.3, 1, 3, 15))
    rig.patch.setattr(supervisor, "IDLE_SECONDS", chance.choice((1, 300)))
    rig.disk.shared = chance.random() < 0.2
    await rig.restart(llm_concurrency=chance.choice((1, 2, 8)), llm_input_tokens=chance.choice((1_000, 8_000)))

    async with trio.open_nursery() as outer:
        outer.start_soon(weather, rig, chance, calm)
        async with trio.open_nursery() as nursery:
            for family in ("ann", "bo", "cy")[: chance.randint(2, 3)]:
                nursery.start_soon(User(rig, chance, family, family, users).play, STEPS)
        calm.set()

    rig.disk.mend()
    rig.model.script()
    await _catch_up(rig, users)
    for request in rig.model.requests:
        assert len(set(MARK.findall(request.user))) <= 1, "one prompt holds two conversations"
    assert rig.model.most_in_flight <= rig.config.llm_concurrency
    await _check_rest(rig, users)
    return [(event.time, event.kind, event.conversation) for event in rig.events]


async def _catch_up(rig, users):
    """With no request from anyone."""
    began = trio.current_time()
    while await _behind(rig, users):
        assert trio.current_time() - began < 3 * 3_600, f"still behind: {await _behind(rig, users)}"
        await rig.skip(0 if rig.status().levels["running_jobs"] else 60)


async def _behind(rig, users):
    await trio.sleep(3)
    levels = rig.status().levels
    if levels["running_jobs"] or levels["waiting_jobs"]:
        return [levels]
    return [user.name for user in users if user.in_use and user.policy.auto and _lacks_summary(rig, user.name)]


def _lacks_summary(rig, name):
    """A conversation that does not fit, or did not at its last use, is not summarised."""
    loaded = load_window(rig.disk.real, name, Policy(budget=rig.config.budget))
    unfit = loaded.saved.layout.unfit or loaded.window.layout.unfit
    return loaded.saved.covered + 1 < loaded.saved.layout.start and not unfit


async def _check_rest(rig, users):
    for user in users:  # the closed ones resume
        await user.check()
        user.in_use = bool(user.history)
    await _catch_up(rig, users)
    contexts = [await user.check() for user in users]
    for user, context in zip(users, contexts, strict=True):
        if context and context.degraded and user.policy.auto:
            status = await user.insist("status")
            squeezed = load_window(rig.disk.real, user.name, Policy(budget=rig.config.budget)).window.layout.squeezed
            assert squeezed or status.waiting_for == "the end of the model's tool turn"
    assert rig.status().levels["llm_requests_in_flight"] == 0
    for user in users:
        if not rig.disk.met_a_bug:  # the writer gives up on records that make the store crash
            assert "running" not in [outcome for _, outcome in await rig.outcomes(user.name)]
        await user.close()

    await rig.restart()
    for user, before in zip(users, contexts, strict=True):
        if before and user.history:
            assert json.loads(user.file.read_bytes()) == unpacked(before.messages)
            assert (await user.check()).messages == before.messages
