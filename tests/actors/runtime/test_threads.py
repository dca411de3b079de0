import threading

import pytest
import trio

from recentd.actors.runtime import threads


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(threads, "_PAUSE_AFTER_SLOW", 0)


async def test_a_quick_read_that_hangs_lets_other_tasks_run():
    released = threading.Event()

    async def release():
        released.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(release)
        assert await threads.read(lambda: released.wait(30), quick=True)


@pytest.mark.parametrize("seconds", [0, 30])
async def test_a_quick_read_gives_its_result_or_its_error_however_long_the_loop_waits(monkeypatch, seconds):
    monkeypatch.setattr(threads, "QUICK_SECONDS", seconds)

    def time_out():
        raise TimeoutError("its own")

    for number in range(50):
        assert await threads.read(lambda number=number: number, quick=True) == number
        with pytest.raises(TimeoutError, match="its own"):
            await threads.read(time_out, quick=True)
