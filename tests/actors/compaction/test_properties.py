"""Generated applications, whose every context is held to the promises. RECENTD_TEST_EXAMPLES runs more of them."""

import contextlib
import json
import os
import random
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from recentd.actors.compaction import plan
from recentd.actors.compaction.window import MIN_ROOM
from recentd.actors.conversation import commands, memos
from recentd.protocol import BadRequest, CannotFit, requests
from recentd.protocol.messages import read
from recentd.protocol.messages.editing import ORPHAN_HEADING, comparable
from recentd.protocol.messages.shapes.openai_responses import NO_REASONING
from recentd.protocol.policy import PRESETS, Policy
from recentd.scripts.testing.validator import Validator, count_message
from tests.support.inline_conversation import Bench, finish
from tests.support.shapes import SHAPES, assistant, prose, system, text_of

EXAMPLES = int(os.environ.get("RECENTD_TEST_EXAMPLES", 60))
BUDGETS = [128, 200, 400, 1_000, 2_500, 8_000]
ACTIONS = [
    *["ask", "answer", "use_tools", "memo"] * 4,
    *["orphan", "remind", "pin", "unpin", "configure", "rewind", "recall", "restart", "summarise", "report", "edit"],
    "mark", "reload",
]  # fmt: skip
ANYTHING = [
    *["write"] * 8, *["memo", "configure", "reload"] * 2,
    "pin", "unpin", "rewind", "query", "summarise", "report", "edit",
]  # fmt: skip
POLICIES = {
    "preset": [None, *PRESETS], "budget": [*BUDGETS, None], "soft": [0.05, 0.5, 0.8, 1], "urgent": [0.06, 0.6, 1],
    "target": [0.01, 0.3, 0.59, 0.99], "wait": [0, 10], "blocking": [True, False], "auto": [True, False],
    "summary_tokens": [16, 60, 4_000, None], "keep_first_user": [True, False], "max_messages": [2, 4, 20, None],
    "keep_messages": [1, 3, 19, None], "idle": [1, None], "instructions": ["", "Be brief."],
    "overhead": [0, 0, 50, 900], "token_scale": [0.25, 0.5, 1, 1.3, 8], "owner": [None],
}  # fmt: skip


class Application:
    """Each method is one thing that an application does. `look` checks the context that it would send next."""

    def __init__(self, store, shape, budget, prompt):
        self.bench, self.shape = Bench(store, default_budget=budget, auto=True), shape
        self.rng = random.Random(0)
        self.history = []
        self.count = 0
        self.job = None  # the generation and range of a summary under way
        self.held = self.cursor = None
        self.previous = None  # the lineage of the last context, and its settled messages
        self.prefixes = {}  # for each signature, the context that the model was given
        self.dropped = set()
        self.broken = False  # whether the history has a result that no window could pair
        self.add([system()] * prompt)

    def text(self):
        self.count += 1
        return f"#{self.count}# " + prose(self.rng, self.rng.choice([2, 2, 10, 10, 10, 40, 40, 150, 1_500]))

    def chance(self, share):
        return self.rng.random() < share

    def add(self, messages, **fields):
        self.history += messages
        if not fields and self.chance(0.15):
            self.bench.sync(self.history)
        else:
            self.bench.append(messages, **fields)

    def ask(self):
        message = self.shape.user(self.text(), image=self.chance(0.1))
        if self.chance(0.05):
            message["content"] = [{"type": "novel", "payload": self.text()}, *self.shape.user("x", True)["content"][:1]]
        self.add([message | ({"metadata": {"note": self.text()}} if self.chance(0.05) else {})])

    def answer(self, calls=(), query=None):
        seen = self.look(query)
        sendable = seen is not None and self.bench.window.closed_through == len(self.history)
        prefix_version = self.bench.window.prefix_version
        if self.chance(0.3):
            self.rng.choice([self.memo, self.memo, self.summarise, self.restart])()  # while the model is at work
        thinking = self.text() if sendable and self.chance(0.6) else None
        seal = f"seal-{len(self.prefixes)}-"
        self.prefixes[seal] = seen
        reply = self.shape.reply(None if calls and self.chance(0.5) else self.text(), calls, thinking, seal)
        window = self.bench.window
        stands = (
            window.prefix_version == prefix_version and self.bench.state.served_form and not window.settings.recalled
        )
        self.add(reply)
        roomy = window.used + 2 * sum(map(count_message, reply)) + 200 < window.limit
        if stands and roomy and self.bench.window.layout == window.layout and (after := self.look()):
            untied = NO_REASONING in after  # it may have joined a turn whose reasoning was omitted
            assert untied or after[-len(reply) :] == reply, "a reply whose prefix stands is returned exactly"

    def use_tools(self):
        self.count += 1
        ids = [f"call_{self.rng.choice([0, self.count])}_{n}" for n in range(self.rng.choice([1, 1, 2, 5]))]
        self.answer([(id, {"query": self.text(), "page": 1} if self.chance(0.3) else {}) for id in ids])
        self.rng.shuffle(ids)
        results = [(id, self.text()) for id in ids if self.chance(0.9)]
        if self.chance(0.1):
            self.broken = True
            self.rng.choice([self.ask, self.remind, self.orphan])()  # which makes the results late
        for batch in [[result] for result in results] if self.chance(0.3) else [results] * bool(results):
            self.add(self.shape.results(batch, image=self.chance(0.1)))
            self.look()

    def orphan(self):
        self.broken = True
        self.add(self.shape.results([("call_unknown", self.text())]))

    def remind(self):
        self.add([system("Be brief.")])

    def recall(self):
        self.ask()
        self.answer(query="ticket")

    def memo(self):
        window = self.bench.window
        if self.job and self.job[0] == window.settings.generation and self.job[1] > window.covered:
            through = self.rng.choice([self.job[1], self.job[1], self.rng.randint(window.covered + 1, self.job[1])])
            self.bench.memo_arrives(through, prose(self.rng, window.summary_tokens // 2))
        self.job = None

    def summarise(self):
        covered = self.rng.choice([0, self.rng.randint(0, len(self.history)), plan.compact_through(self.bench.window)])
        finish(memos.take_summary(self.bench.state, prose(self.rng, 20), covered))

    def pin(self):
        if self.chance(0.3) or not self.history:
            self.add([self.shape.user(self.text())], pin=True)
        else:
            self.bench.ask(commands.pin, requests.Pin, seq=self.rng.randint(1, len(self.history)))

    def unpin(self):
        if pins := self.bench.window.settings.pins:
            self.bench.ask(commands.unpin, requests.Unpin, seq=self.rng.choice(pins))

    def configure(self):
        keys = self.rng.sample(sorted(POLICIES), self.rng.choice([1, 3, 6])) + ["budget"] * self.chance(0.3)
        policy = {key: self.rng.choice(POLICIES[key]) for key in keys}
        with contextlib.suppress(BadRequest):  # keys that contradict each other
            self.bench.ask(commands.configure, requests.Configure, policy=policy)

    def reload(self):
        """A restart under another default budget."""
        self.bench.services.default_policy = Policy(budget=self.rng.choice(BUDGETS))
        self.restart()

    def report(self):
        self.bench.append([], input_tokens=int(self.bench.window.used * self.rng.uniform(0.8, 1.6)))

    def rewind(self):
        seq = max(0, len(self.history) - self.rng.choice([1, 2, 3, 8, 30]))
        while seq and self.history[seq - 1].get("type") == "reasoning":
            seq -= 1
        del self.history[seq:]
        if self.chance(0.5):
            self.bench.ask(commands.rewind, requests.Rewind, seq=seq)
        else:
            self.bench.sync(self.history)

    def edit(self):
        if self.history and self.history[0].get("role") == "system":
            self.history[0] = system(self.text())
            self.bench.sync(self.history)

    def mark(self):
        """Moves `cache_control` to a recent message."""
        self.history = [unmarked(message) for message in self.history]
        recent = [at for at, message in enumerate(self.history) if isinstance(message.get("content"), list)][-3:]
        if recent:
            *parts, last = self.history[at := self.rng.choice(recent)]["content"]
            self.history[at] = self.history[at] | {"content": [*parts, last | {"cache_control": {"type": "ephemeral"}}]}
            self.bench.sync(self.history)

    def restart(self):
        self.bench.state = self.bench.reloaded()

    def look(self, query=None):
        bench, window = self.bench, self.bench.window
        assert plan.settled(window) == window, "settling is idempotent"
        if not self.job and (wanted := plan.wanted_job(window)):
            self.job = window.settings.generation, wanted.through
        try:
            context = bench.context(query=query)
        except CannotFit:
            assert window.space < MIN_ROOM, "only the fixed part can leave no room"
            return None
        messages = context.messages

        validator = Validator(self.history)
        assert not validator.faults(messages)
        assert validator.tokens * window.scale + window.overhead * bool(messages) <= context.tokens + 1
        assert context.tokens <= context.budget
        assert text_of(messages).count("cache_control") <= 1, "marks do not pile up"
        self.check_thinking(messages, for_good=not query)
        if window.space >= 250:
            self.check_what_matters(messages)
        if not query and ORPHAN_HEADING not in text_of(messages):
            assert neighbours(messages) <= neighbours(self.history), "no new neighbours of one role"

        delta = bench.context(query=query, cursor=self.cursor or "")
        self.held, self.cursor = (self.held or [])[: delta.keep] + delta.messages, delta.cursor
        assert self.held == messages, "a cursor rebuilds the context"
        if not query:
            if self.previous and self.previous[0] == window.lineage:
                assert messages[: len(self.previous[1])] == self.previous[1], (
                    "between steps, a context extends the last"
                )
            self.previous = window.lineage, messages[: window.settled_length]
        assert bench.reloaded().window == bench.window, "a restart changes nothing"
        return messages

    def check_thinking(self, messages, for_good):
        present = set()
        for at, message in enumerate(messages):
            content = message.get("content")
            if isinstance(content, list) and (seal := content[0].get("signature")):
                prefix = self.prefixes[seal]
                assert [*map(comparable, messages[:at])] == [*map(comparable, prefix)], "thinking needs its own prefix"
                assert seal not in self.dropped, "and never comes back"
                present.add(seal)
        if for_good:
            written = text_of(self.history)
            self.dropped |= {seal for seal in self.prefixes.keys() - present if seal in written}

    def check_what_matters(self, messages):
        shown, window = text_of(messages), self.bench.window
        readings = [read(message) for message in self.history]
        requests_made = [reading for reading in readings if reading.role == "user"]
        wanted = requests_made[-1:] + (requests_made[:1] if window.policy.keep_first_user else [])
        for reading in wanted:
            assert reading.text.split(" ")[0] in shown, "the task and the newest request are present"
        for seq in window.layout.in_full:
            assert text_of(readings[seq - 1].text)[1:-1] in shown, "what is said to be shown in full is"
        for quote in window.layout.words:
            assert quote.seq < window.start
            assert not quote.whole or quote.text == readings[quote.seq - 1].text, "a quote is of a stored message"
        for seq in window.settings.pins:
            for text in (readings[seq - 1].text, *(result.text for result in readings[seq - 1].results)):
                assert text_of(text)[1:-1] in shown, "a pin is whole"
        if window.space >= 1_000 and not self.broken and readings and readings[-1].results:
            assert readings[-1].results[-1].text.split(" ")[0] in shown, "the model sees a fresh result"


class Anything(Application):
    """Writes what no application should: any message after any other, in any shape."""

    def __init__(self, store, budget):
        self.shapes = [shape() for shape in SHAPES]
        super().__init__(store, self.shapes[0], budget, prompt=0)
        self.broken = True

    def write(self):
        kinds = self.rng.sample(["system", "user", "reply", "calls", "results", "round"], self.rng.choice([1, 2, 6]))
        shapes = self.rng.sample(self.shapes, self.rng.choice([1, 3]))
        messages = []
        for _ in range(self.rng.choice([1, 1, 2, 5, 12])):
            self.shape = self.rng.choice(shapes)
            messages += self.messages(self.rng.choice(kinds))
        for batch in [[message] for message in messages] if self.chance(0.3) else [messages]:
            self.add(batch, **({"pin": True} if self.chance(0.03) else {}))

    def messages(self, kind):
        ids = self.rng.choices("abcd", k=self.rng.choice([1, 1, 2, 5]))
        match kind:
            case "system":
                return [system(self.text()) | {"role": self.rng.choice(["system", "developer"])}]
            case "user":
                message = self.shape.user(self.text(), image=self.chance(0.1))
                if self.chance(0.1):
                    [results] = self.shapes[1].results([(ids[0], self.text())])
                    return [results | {"content": [*results["content"], {"type": "text", "text": self.text()}]}]
                return [message]
            case "reply":
                return self.shape.reply(self.text(), thinking=self.chance(0.3) and self.text(), seal="seal")
            case "calls" if self.chance(0.1):
                return [assistant(None) | {"function_call": {"name": "a", "arguments": "{}"}}]
            case "results" if self.chance(0.1):
                return [{"role": "function", "name": "a", "content": self.text()}]
        calls = self.shape.reply(None, [(id, {}) for id in ids], self.chance(0.3) and self.text(), "seal")
        batches = [[id] for id in ids] if self.chance(0.5) else [ids]
        results = [each for ids in batches for each in self.shape.results([(id, self.text()) for id in ids])]
        return {"calls": calls, "results": results, "round": calls + results}[kind]

    def check_thinking(self, messages, for_good):
        """Its thinking was written without a context, so it has no prefix to be held to."""

    def query(self):
        self.look("ticket")


def unmarked(message):
    return json.loads(text_of(message).replace(', "cache_control": {"type": "ephemeral"}', ""))


def neighbours(messages):
    """The roles of which two messages stand together. A Responses turn is one message."""
    roles = [None if read(message).item else message.get("role") for message in messages]
    return {role for role, after in pairwise(roles) if role == after and role in ("user", "assistant")}


seeded = settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def scripts(actions, most):
    step = st.tuples(st.sampled_from(actions), st.integers(0, 999))
    return st.lists(step, min_size=1, max_size=most) | st.lists(step, min_size=most // 2, max_size=most)


def play(application, script):
    for action, seed in script:
        application.rng.seed(seed)
        getattr(application, action)()
        application.look()


def test_every_policy_key_is_generated():
    assert POLICIES.keys() == set(Policy.__struct_fields__)


@pytest.mark.parametrize("shape", SHAPES)
@seeded
@given(budget=st.sampled_from(BUDGETS), prompt=st.integers(0, 2), script=scripts(ACTIONS, 40))
def test_every_context_keeps_the_promises(bench_store, shape, budget, prompt, script):
    play(Application(bench_store, shape(), budget, prompt), script)


@seeded
@given(budget=st.sampled_from(BUDGETS), script=scripts(ANYTHING, 16))
def test_any_sequence_of_messages_under_any_policy_keeps_them_too(bench_store, budget, script):
    play(Anything(bench_store, budget), script)
