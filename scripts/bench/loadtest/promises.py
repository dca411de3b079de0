"""The four promises, as checks on what a load test sees."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import attrs
from msgspec import Struct

from recentd.protocol import Context, Hit, Policy
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.text import plain_text
from recentd.scripts.bench.corpus import Turn
from recentd.scripts.bench.loadtest.conversation import ScriptedConversation
from recentd.scripts.testing.validator import Validator, count_message

Promise = Literal["It fits", "It does not stall", "It loses nothing", "It keeps what matters", "It stays flat"]
FITS: Promise = "It fits"
NO_STALL: Promise = "It does not stall"
NO_LOSS: Promise = "It loses nothing"
KEEPS: Promise = "It keeps what matters"
FLAT: Promise = "It stays flat"

_EXAMPLES = 5
_RECOVERY_SECONDS = 3.0  # for clients and daemons to notice that the other end is back
_FLAT_GROWTH = 1.1


class Verdict(Struct):
    promise: Promise
    checks: int
    breaches: int
    examples: list[str]


@attrs.define
class Interruption:
    """A time in which a daemon or the database was stopped on purpose."""

    start: float
    end: float = math.inf


@attrs.define
class PromiseChecker:
    policy: Policy
    stall: float
    validator: Validator
    interruptions: list[Interruption] = attrs.Factory(list)
    _checks: Counter[Promise] = attrs.Factory(Counter)
    _breaches: Counter[Promise] = attrs.Factory(Counter)
    _examples: dict[Promise, list[str]] = attrs.Factory(dict)

    def turn(self, script: ScriptedConversation, sent: Turn, context: Context, began: float, ended: float) -> None:
        """The cheap checks, for every reply. `script` is as it was before the turn."""
        self._checks.update((FITS, NO_STALL, NO_LOSS))
        if context.tokens > self.policy.budget:
            self.breach(FITS, f"{script.name}: {context.tokens} tokens are over the budget of {self.policy.budget}")
        if context.seq != script.seq + len(sent):
            self.breach(NO_LOSS, f"{script.name}: seq is {context.seq} after {script.seq + len(sent)} messages")
        if ended - began > self.stall and not self._may_wait(script, sent, began, ended):
            self.breach(NO_STALL, f"{script.name}: a turn that fits took {ended - began:.3g} s, at {began:.1f} s")

    def context(self, script: ScriptedConversation, messages: Sequence[Message]) -> None:
        """The costly checks: an independent count, the providers' rules, and what must be there."""
        self._checks.update((FITS, KEEPS))
        for fault in self.validator.faults(messages, self.policy.budget):
            self.breach(FITS, f"{script.name}: {fault}")
        text = "\n".join(plain_text(read(message)) for message in messages)
        wanted = {"the pinned message": script.rule}
        if script.names_a_file:
            wanted["the identifier in play"] = script.path
        if self.policy.keep_first_user:
            wanted["the task"] = script.task
        newest = script.turn(script.turns - 1)
        if sum(map(count_message, newest)) * self.policy.token_scale < self.policy.budget / 10:  # or it may be clipped
            wanted["the newest message"] = read(newest[-1]).text
        for what, words in wanted.items():
            if words not in text:
                self.breach(KEEPS, f"{script.name}: {what} is not in the context at seq {script.seq}")

    def history(self, script: ScriptedConversation, stored: Sequence[Message], *, in_doubt: bool) -> None:
        """`in_doubt`: one more turn was sent and never answered, so it may be there, whole."""
        self._checks[NO_LOSS] += 1
        expected = script.messages(script.turns)
        if stored != expected and not (in_doubt and stored == script.messages(script.turns + 1)):
            pairs = enumerate(zip(stored, expected, strict=False))
            same = next((at for at, (one, other) in pairs if one != other), min(len(stored), len(expected)))
            self.breach(NO_LOSS, f"{script.name}: the history differs from what was acknowledged at seq {same + 1}")

    def search(self, script: ScriptedConversation, hits: Sequence[Hit]) -> None:
        self._checks[NO_LOSS] += 1
        if 1 not in [hit.seq for hit in hits]:
            self.breach(NO_LOSS, f"{script.name}: a search does not find the first message")

    def flat(self, what: str, samples: Sequence[float]) -> None:
        """The first quarter of a run is left for caches to fill."""
        self._checks[FLAT] += 1
        quarter = len(samples) // 4
        if not quarter:
            self.breach(FLAT, f"too few samples of {what} to tell")
            return
        early, late = statistics.median(samples[quarter : 2 * quarter]), statistics.median(samples[-quarter:])
        if late > early * _FLAT_GROWTH:
            self.breach(FLAT, f"{what} rose from {early:,.0f} in the second quarter to {late:,.0f} in the last")

    def breach(self, promise: Promise, example: str) -> None:
        self._breaches[promise] += 1
        examples = self._examples.setdefault(promise, [])
        if len(examples) < _EXAMPLES:
            examples.append(example)

    def verdicts(self) -> list[Verdict]:
        promises = dict.fromkeys((FITS, NO_STALL, NO_LOSS, KEEPS, *self._checks))
        return [Verdict(one, self._checks[one], self._breaches[one], self._examples.get(one, [])) for one in promises]

    def _may_wait(self, script: ScriptedConversation, sent: Turn, began: float, ended: float) -> bool:
        if any(away.start <= ended and began <= away.end + _RECOVERY_SECONDS for away in self.interruptions):
            return True
        # The daemon counts a little more framing than the validator does.
        added = 1.1 * self.policy.token_scale * sum(map(count_message, sent))
        return script.tokens + added >= self.policy.budget * (self.policy.urgent if self.policy.blocking else 1)
