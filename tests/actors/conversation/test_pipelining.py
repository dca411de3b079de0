"""Appends that wait together share a commit, and each still gets the answer that it would get alone."""

import pytest

from recentd.protocol.errors import BadRequest, Conflict, RecentdError, StorageFailed
from tests.simulation.rig import simulated
from tests.support.shapes import user


def append(text, **fields):
    return "append", {"messages": [user(text)]} | fields


async def pipeline(rig, *requests):
    """The seq that each request is answered with, or the class of its error."""
    answers = []
    for call in [await rig.send(op, "ann", **fields) for op, fields in requests]:
        try:
            answers.append((await call.result()).seq)
        except RecentdError as error:
            answers.append(type(error))
    return answers


@simulated()
async def test_waiting_appends_share_a_commit_and_keep_their_keys(rig):
    appends = [append(f"m{n}", key=f"k{n}", last=n) for n in range(20)]
    assert await pipeline(rig, *appends, ("context", {}), append("after")) == [*range(1, 21), 20, 21]
    assert rig.status().counters["commits"] == 2
    await rig.restart()
    assert await pipeline(rig, *appends) == list(range(1, 21))
    assert await rig.history("ann") == [*(user(f"m{n}") for n in range(20)), user("after")]


@pytest.mark.parametrize(
    ("odd", "answer"),
    [
        (append("b", last=7), Conflict),
        (append("b", key="old"), Conflict),
        (append("first", key="old"), 1),
        (append("a", key="new"), 2),
        (("append", {"messages": [{"role": "nobody", "content": "b"}]}), BadRequest),
    ],
)
@simulated()
async def test_a_retry_or_a_refusal_changes_nothing_for_the_others(rig, odd, answer):
    await pipeline(rig, append("first", key="old"))
    assert await pipeline(rig, append("a", key="new"), odd, append("c")) == [2, answer, 3]
    assert await rig.history("ann") == [user("first"), user("a"), user("c")]


@simulated()
async def test_a_commit_in_doubt_fails_them_all_and_stores_none_twice(rig):
    rig.disk.on_commit = lambda _: "lie"
    assert await pipeline(rig, append("a"), append("b")) == [StorageFailed] * 2
    rig.disk.mend()
    assert await rig.history("ann") == [user("a"), user("b")]
