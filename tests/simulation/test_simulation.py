"""Seeded runs of the real actors. `RECENTD_TEST_SEEDS=1234` replays one, and `RECENTD_TEST_SEEDS=0-4999` runs many."""

import os
from functools import partial

import pytest

from tests.simulation.rig import simulate
from tests.simulation.workload import scenario

FIRST, _, LAST = os.environ.get("RECENTD_TEST_SEEDS", "0-79").partition("-")


def run(seed):
    return simulate(partial(scenario, seed), seed)


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_the_promises_hold_through_faults_and_everything_catches_up(seed):
    try:
        run(seed)
    except BaseException as error:
        error.add_note(f"To replay: RECENTD_TEST_SEEDS={seed} pytest tests/simulation")
        raise


def test_a_seed_decides_the_whole_run():
    assert run(7) == run(7) != run(8)


def test_the_runs_reach_every_way_that_a_job_can_end():
    wanted = {"job_merged", "job_failed", "job_cancelled", "job_moot", "stepped", "degraded", "breaker"}
    assert {kind for seed in range(8) for _, kind, _ in run(seed)} >= wanted
