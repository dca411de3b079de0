import json
import sys
from typing import NamedTuple

import pytest

from recentd.scripts.cli.entry import run
from tests.support.shapes import alternating

COMMAND = [sys.executable, "-m", "recentd.scripts.cli"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def recentd(capsys, daemon):
    """Runs a command in this process, against the shared daemon unless `on` is another."""

    def invoke(*args, on=daemon, status=0):
        code = run([*map(str, args), *(["--socket", str(on.socket)] if on else [])])
        outcome = Outcome(code, *capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    return invoke


def dialogue(count, topic="parcel"):
    return alternating(f"The {topic} numbered {n} went to warehouse {n * 7} today." for n in range(count))
