"""A scenario: the TOML script of one load test."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Annotated, Any, Self

import click
import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from recentd.protocol import BadRequest
from recentd.protocol.policy import Policy, changed_choices, resolve_policy
from recentd.scripts.bench.corpus import ASSISTANT_TOKENS, USER_TOKENS

Seconds = Annotated[float, Meta(ge=0, le=1e6)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]

# Other daemon options could point the test at a real model or store.
DAEMON_OPTIONS = ("budget", "llm_api", "llm_input_tokens", "llm_concurrency", "llm_timeout", "log_level")


class Fault(Struct, tag_field="kind", frozen=True, kw_only=True):
    at: Seconds

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def stretched(self, factor: float) -> Self:
        return replace(self, at=self.at * factor)


class TimedFault(Fault, frozen=True, kw_only=True):
    seconds: Seconds

    def stretched(self, factor: float) -> Self:
        return replace(self, at=self.at * factor, seconds=self.seconds * factor)


class Outage(TimedFault, tag="outage", frozen=True, kw_only=True):
    pass


class Slow(TimedFault, tag="slow", frozen=True, kw_only=True):
    latency: Seconds


class Burst(TimedFault, tag="burst", frozen=True, kw_only=True):
    rate: Positive


class Kill(TimedFault, tag="kill", frozen=True, kw_only=True):
    seconds: Seconds = 0.0  # until it is started again
    daemon: Count = 1


class RestartDatabase(Fault, tag="restart_database", frozen=True, kw_only=True):
    pass


_FAULTS: dict[str, type[Fault]] = {
    str(fault.__struct_config__.tag): fault for fault in (Outage, Slow, Burst, Kill, RestartDatabase)
}


class Scenario(Struct, frozen=True, kw_only=True):
    description: str = ""
    seconds: Positive = 30.0
    conversations: Count = 64
    rate: Positive | None = None  # turns a second in each conversation; None for back to back
    history: Annotated[int, Meta(ge=0, le=100_000)] = 12
    user_tokens: Count = USER_TOKENS
    assistant_tokens: Count = ASSISTANT_TOKENS
    transcript: str | None = None
    latency: Seconds = 1.0
    daemons: Annotated[int, Meta(ge=1, le=16)] = 1
    stall: Positive = 2.0
    flat: bool = False
    policy: dict[str, Any] = {}
    daemon: dict[str, Any] = {}
    faults: list[Outage | Slow | Burst | Kill | RestartDatabase] = []

    def __post_init__(self) -> None:
        for fault in self.faults:
            if fault.at >= self.seconds:
                raise ValueError(f"the {fault.kind} at {fault.at:g} s is past the end, at {self.seconds:g} s")
            if isinstance(fault, Kill) and fault.daemon > self.daemons:
                raise ValueError(f"there is no daemon {fault.daemon} to kill; `daemons` is {self.daemons}")
            if isinstance(fault, Burst) and not self.rate:
                raise ValueError("a burst needs a `rate` to rise from")

    def with_duration(self, seconds: float) -> "Scenario":
        """Longer or shorter, with its faults moved in proportion."""
        faults = [fault.stretched(seconds / self.seconds) for fault in self.faults]
        return replace(self, seconds=seconds, faults=faults)

    def due_after(self, moment: float, turns: float = 1.0) -> float:
        """The time by which a paced conversation should have sent `turns` more turns."""
        assert self.rate
        bursts = [fault for fault in self.faults if isinstance(fault, Burst)]
        edges = sorted(edge for burst in bursts for edge in (burst.at, burst.at + burst.seconds) if edge > moment)
        rate = self.rate
        for edge in (*edges, float("inf")):
            rate = max((each.rate for each in bursts if each.at <= moment < each.at + each.seconds), default=self.rate)
            if moment + turns / rate <= edge:
                break
            turns, moment = turns - (edge - moment) * rate, edge
        return moment + turns / rate


def shipped() -> dict[str, Traversable]:
    files = (resources.files(__package__) / "scenarios").iterdir()
    return {file.name.removesuffix(".toml"): file for file in sorted(files, key=lambda file: file.name)}


def load_scenario(name: str) -> Scenario:
    """A shipped one by its name, or else a file."""
    file = shipped().get(name) or Path(name)
    if not file.is_file():
        raise click.ClickException(f"{name}: no such file, nor a shipped scenario ({', '.join(shipped())})")
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        _check_keys(table)
        scenario = msgspec.convert(table, Scenario)
        default = msgspec.convert({"budget": scenario.daemon.get("budget", Policy().budget)}, Policy)
        resolve_policy(default, changed_choices({}, scenario.policy))
    except (ValueError, msgspec.ValidationError, BadRequest) as error:
        raise click.ClickException(f"{name}: {error}") from None
    if scenario.transcript:
        return replace(scenario, transcript=str(Path(name).parent / Path(scenario.transcript).expanduser()))
    return scenario


def _check_keys(table: dict[str, Any]) -> None:
    """msgspec could refuse unknown keys too, but would not say what was meant."""
    _only(table, Scenario.__struct_fields__, "key")
    if "transcript" in table and {"user_tokens", "assistant_tokens"} & table.keys():
        raise ValueError("give either `transcript` or message sizes")
    if isinstance(table.get("daemon"), dict):
        _only(table["daemon"], DAEMON_OPTIONS, "[daemon] key")
    for fault in table["faults"] if isinstance(table.get("faults"), list) else ():
        if isinstance(fault, dict) and "kind" in fault:
            _only([str(fault["kind"])], _FAULTS, "kind of fault")
            _only(fault, ("kind", *_FAULTS[fault["kind"]].__struct_fields__), f"{fault['kind']} key")


def _only(given: Collection[str], known: Collection[str], what: str) -> None:
    for word in given:
        if word not in known:
            near = get_close_matches(word, known, n=1, cutoff=0.75)
            advice = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(known)}"
            raise ValueError(f"unknown {what} {word!r}; {advice}")
