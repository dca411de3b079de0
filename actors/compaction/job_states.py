"""The states of a conversation's compression job, and every move between them."""

from enum import Enum, auto


class JobState(Enum):
    IDLE = auto()  # no summary is wanted
    BACKING_OFF = auto()  # one is wanted, but the conversation's last job failed a moment ago
    QUEUED = auto()  # it waits in the scheduler for a job slot
    CLAIMING = auto()  # its task is storing the job's record, which takes the conversation's lease
    RUNNING = auto()  # its task is summarising
    RUNNING_ELSEWHERE = auto()  # another daemon holds the lease
    LEASE_ORPHANED = auto()  # a daemon that has died holds the lease, which will expire


class JobEvent(Enum):
    NOT_WANTED = auto()
    BACK_OFF = auto()
    QUEUE = auto()
    START = auto()
    LEASE_GRANTED = auto()
    LEASE_HELD = auto()
    LEASE_ORPHANED = auto()
    LEASE_RETRY_DUE = auto()
    BATCH_MERGED = auto()  # a long backlog is summarised in batches
    MERGED = auto()
    FAILED = auto()
    MOOT = auto()  # the history or the memo changed under the job
    CANCELLED = auto()


_WITHOUT_TASK = {
    JobEvent.NOT_WANTED: JobState.IDLE,
    JobEvent.BACK_OFF: JobState.BACKING_OFF,
    JobEvent.QUEUE: JobState.QUEUED,
    JobEvent.START: JobState.CLAIMING,
}
_TASK_STOPS = {JobEvent.FAILED: JobState.IDLE, JobEvent.MOOT: JobState.IDLE, JobEvent.CANCELLED: JobState.IDLE}

TRANSITIONS: dict[JobState, dict[JobEvent, JobState]] = {
    JobState.IDLE: _WITHOUT_TASK,
    JobState.BACKING_OFF: _WITHOUT_TASK,
    JobState.QUEUED: _WITHOUT_TASK,
    JobState.CLAIMING: {
        JobEvent.LEASE_GRANTED: JobState.RUNNING,
        JobEvent.LEASE_HELD: JobState.RUNNING_ELSEWHERE,
        JobEvent.LEASE_ORPHANED: JobState.LEASE_ORPHANED,
        **_TASK_STOPS,
    },
    JobState.RUNNING: {JobEvent.BATCH_MERGED: JobState.RUNNING, JobEvent.MERGED: JobState.IDLE, **_TASK_STOPS},
    JobState.RUNNING_ELSEWHERE: {JobEvent.LEASE_RETRY_DUE: JobState.IDLE},
    JobState.LEASE_ORPHANED: {JobEvent.LEASE_RETRY_DUE: JobState.IDLE},
}


def next_state(state: JobState, event: JobEvent) -> JobState:
    if (following := TRANSITIONS[state].get(event)) is None:
        raise AssertionError(f"{event.name} cannot happen to a job that is {state.name}")
    return following


def waits_for_lease(state: JobState) -> bool:
    return state is JobState.RUNNING_ELSEWHERE or state is JobState.LEASE_ORPHANED


def summary_is_coming(state: JobState, *, model_healthy: bool) -> bool:
    """Whether it is worth a caller's while to wait."""
    if state is JobState.QUEUED:
        return model_healthy
    return state in (JobState.CLAIMING, JobState.RUNNING, JobState.RUNNING_ELSEWHERE)
