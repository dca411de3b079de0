"""A model and a disk that fail on demand."""

import itertools
import math
import re

import attrs
import trio

from recentd.actors.llm.errors import EndpointFault, InputFault, TooLong
from recentd.actors.llm.provider import Completion
from recentd.protocol.errors import StorageFailed
from recentd.protocol.replies import Usage

# Each message starts with a mark, which names its conversation and is never used again.
MARK = re.compile(r"mark([a-z]+)\d+\b")
MEMO = re.compile(r"Memo number (\d+)")

ENDPOINT_FAULTS = {
    "rate_limit": lambda: EndpointFault("HTTP 429", throttled=True),
    "retry_after": lambda: EndpointFault("HTTP 429", retry_after=20, throttled=True),
    "server_error": lambda: EndpointFault("HTTP 503"),
    "bad_key": lambda: EndpointFault("HTTP 401", lasting=True),
}
INPUT_FAULTS = {"bad_request": lambda: InputFault("HTTP 400"), "overflow": lambda: TooLong("too long")}
BAD_REPLIES = {
    "empty": Completion("", usage=Usage(10)),
    "cut_off": Completion("<summary>The user", "cut_off"),
    "refusal": Completion("", "refused"),
    "untagged": Completion("Sure! Anything else?"),
}
FAULTS = [*ENDPOINT_FAULTS, *INPUT_FAULTS, *BAD_REPLIES, "hang", "too_long"]


class Injected(Exception):
    """Stands for a bug."""


def marks(text):
    return {found[0] for found in MARK.finditer(text)}


@attrs.frozen
class Request:
    time: float
    system: str
    user: str


class Model:
    """Its summary is a number, and it remembers which messages each number stands for.

    `behave` gives, for a request, "ok" or one of FAULTS.
    """

    description = "a simulated model"

    def __init__(self):
        self.behave = lambda request: "ok"
        self.latency = lambda: 0.5
        self.requests = []
        self.in_flight = self.most_in_flight = self.dropped = 0
        self._memos = []

    def script(self, *kinds, then="ok"):
        kinds = itertools.chain(kinds, itertools.repeat(then))
        self.behave = lambda request: next(kinds)

    def memo_of(self, known):
        self._memos.append(frozenset(known))
        return f"Memo number {len(self._memos) - 1}."

    def summarised(self, text):
        """The marks that the memos in `text` stand for."""
        return set().union(*(self._memos[int(number)] for number in MEMO.findall(text or "")))

    async def complete(self, system, user, output_tokens):
        self.requests.append(Request(trio.current_time(), system, user))
        kind = self.behave(self.requests[-1])
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await trio.sleep(math.inf if kind == "hang" else self.latency())
        except trio.Cancelled:
            self.dropped += 1
            raise
        finally:
            self.in_flight -= 1
        if fault := (ENDPOINT_FAULTS | INPUT_FAULTS).get(kind):
            raise fault()
        if kind in BAD_REPLIES:
            return BAD_REPLIES[kind]
        memo = self.memo_of(marks(user) | self.summarised(user))
        return Completion(f"<summary>{memo}{' and so on' * 100 * (kind == 'too_long')}</summary>", usage=Usage(10, 5))


class Disk:
    """A real store, whose commits and reads first ask `on_commit` and `on_read` what is to happen.

    "refuse" and "bug" fail with no effect, and "lie" reports a failure after the commit has taken effect.
    """

    def __init__(self):
        self.real = None
        self.shared = False
        self.dead = False
        self.met_a_bug = False
        self.refused_reads = 0
        self.mend()

    def mend(self):
        self.on_commit = lambda writes: "ok"
        self.on_read = lambda: "ok"

    @property
    def address(self):
        return self.real.address

    def breaker_state(self):
        return self.real.breaker_state()

    def commit(self, writes):
        fate = "refuse" if self.dead else self.on_commit(writes)
        self.met_a_bug |= fate == "bug"
        _raise_for(fate)
        results = self.real.commit(writes)
        if fate == "lie":
            raise StorageFailed("fsync failed")
        return results

    def __getattr__(self, method):
        def read(*args, **options):
            fate = "refuse" if self.dead else self.on_read()
            self.refused_reads += fate == "refuse"
            _raise_for(fate)
            return getattr(self.real, method)(*args, **options)

        return read


def _raise_for(fate):
    if fate == "refuse":
        raise StorageFailed("disk I/O error")
    if fate == "bug":
        raise Injected
