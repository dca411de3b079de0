import gc
import threading
import weakref

import pytest
import trio

from recentd.actors.runtime import threads


@pytest.fixture(autouse=True)
def always_waiting(monkeypatch):
    monkeypatch.setattr(threads, "_NO_WAITING_SECONDS", 0)


async def test_a_quick_read_that_hangs_lets_other_tasks_run():
    released = threading.Event()

    async def release():
        released.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(release)
        assert await threads.read(lambda: released.wait(30), quick=True)


async def test_the_result_of_a_slow_read_is_freed_without_a_collection():
    released = threading.Event()
    trio.lowlevel.current_trio_token().run_sync_soon(released.set)
    gc.disable()
    try:
        result = weakref.ref(await threads.read(lambda: released.wait() and set(), quick=True))
        with trio.fail_after(30):
            while result() is not None:  # the thread may not have let go yet
                await trio.lowlevel.checkpoint()
    finally:
        gc.enable()


@pytest.mark.parametrize("seconds", [0, 30])
async def test_a_quick_read_gives_its_result_or_its_error_however_long_the_loop_waits(monkeypatch, seconds):
    monkeypatch.setattr(threads, "QUICK_SECONDS", seconds)

    def time_out():
        raise TimeoutError("its own")

    for number in range(50):
        assert await threads.read(lambda number=number: number, quick=True) == number
        with pytest.raises(TimeoutError, match="its own"):
            await threads.read(time_out, quick=True)
