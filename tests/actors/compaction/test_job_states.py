import pytest

from recentd.actors.compaction.job_states import TRANSITIONS, JobEvent, JobState, next_state


def reachable(state):
    found, todo = set(), [state]
    while todo:
        following = set(TRANSITIONS[todo.pop()].values()) - found
        found |= following
        todo += following
    return found


@pytest.mark.parametrize("state", JobState)
def test_no_state_is_a_dead_end(state):
    assert reachable(state) == set(JobState)


@pytest.mark.parametrize("state", [JobState.CLAIMING, JobState.RUNNING, JobState.RUNNING_ELSEWHERE])
def test_a_second_job_cannot_start(state):
    with pytest.raises(AssertionError, match="START cannot happen"):
        next_state(state, JobEvent.START)


def test_only_a_job_that_holds_the_lease_merges():
    assert [state for state, moves in TRANSITIONS.items() if JobEvent.MERGED in moves] == [JobState.RUNNING]
