import gc
import threading
import weakref
from functools import partial

import pytest
import trio

from recentd.actors.runtime import quick_reads, threads


@pytest.fixture(autouse=True)
def always_waiting(monkeypatch):
    monkeypatch.setattr(quick_reads, "_PAUSE_FACTOR", 0)


async def test_a_quick_read_that_hangs_holds_up_neither_the_loop_nor_the_reads_behind_it():
    released, ran = threading.Event(), []

    async def hang():
        assert await threads.read(partial(released.wait, 30), quick=True)

    async def read(number):
        await threads.read(partial(ran.append, number), quick=True)

    async with trio.open_nursery() as hanging:
        hanging.start_soon(hang)
        async with trio.open_nursery() as others:
            for number in range(20):
                others.start_soon(read, number)
        released.set()
    assert sorted(ran) == list(range(20))


async def test_the_result_of_a_slow_read_is_freed_without_a_collection():
    released = threading.Event()
    token = trio.lowlevel.current_trio_token()

    def slow():
        token.run_sync_soon(released.set)  # which the loop does only once it has stopped waiting
        released.wait()
        return set()

    gc.disable()
    try:
        result = weakref.ref(await threads.read(slow, quick=True))
        with trio.fail_after(30):
            while result() is not None:  # the thread may not have let go yet
                await trio.lowlevel.checkpoint()
    finally:
        gc.enable()


@pytest.mark.parametrize("seconds", [0, 30])
async def test_a_quick_read_gives_its_result_or_its_error_however_long_the_loop_waits(monkeypatch, seconds):
    monkeypatch.setattr(quick_reads, "WAIT_SECONDS", seconds)

    def time_out():
        raise TimeoutError("its own")

    for number in range(50):
        assert await threads.read(lambda number=number: number, quick=True) == number
        with pytest.raises(TimeoutError, match="its own"):
            await threads.read(time_out, quick=True)
