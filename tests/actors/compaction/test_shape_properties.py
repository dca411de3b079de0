"""The generated applications of `test_properties`, in the other shapes and with linked calls."""

import random

import pytest

from tests.actors.compaction.test_properties import ACTIONS, BUDGETS, EXAMPLES, Application, play
from tests.support.shapes import LINKED_KINDS, OTHER_SHAPES


class OtherApplication(Application):
    """Leaves out the blocks and cache marks that only OpenAI and Anthropic take."""

    def ask(self):
        self.add([self.shape.user(self.text(), image=self.chance(0.1))])

    def answer(self, calls=(), query=None):
        groups = self.bench.window.groups
        if not (groups and groups[-1].unfinished):
            self.shape.running = None  # a provider continues only the hosted calls that it is shown
        super().answer(calls, query)

    def mark(self):
        self.ask()


@pytest.mark.parametrize("shape", OTHER_SHAPES + LINKED_KINDS)
@pytest.mark.parametrize("seed", range(EXAMPLES // 12))
def test_every_context_keeps_the_promises(bench_store, shape, seed):
    rng = random.Random(f"{shape.__name__} {seed}")
    script = [(rng.choice(ACTIONS), rng.randrange(1_000)) for _ in range(30)]
    play(OtherApplication(bench_store, shape(), rng.choice(BUDGETS), rng.randint(0, 2)), script)
