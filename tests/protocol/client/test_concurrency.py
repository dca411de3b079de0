import asyncio
import contextlib
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from recentd.protocol import AsyncClient, Client
from tests.protocol.client.peer import PATIENCE, HangUp, context


def echo(request):
    return None if request.get("hold") else {"result": {"value": request.get("value")}}


def test_a_slow_call_holds_up_no_other(connect, peer):
    peer.script = echo
    client = connect(peer.path)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(client.call, "status", hold=True)
        peer.wait_for(1)
        assert client.call("status", value="quick") == {"value": "quick"}
        peer.answer(peer.requests[0], {"result": {"value": "slow"}})
        assert slow.result(PATIENCE) == {"value": "slow"}


def test_tasks_share_one_connection_and_replies_may_come_in_any_order(backend, peer):
    def answer_backwards(request):
        if len(peer.requests) == 50:
            for held in reversed(peer.requests):
                peer.answer(held, echo(held))

    async def main():
        async def ask(number):
            answers[number] = (await client.call("status", value=number))["value"]

        async with AsyncClient(peer.path) as client, anyio.create_task_group() as tasks:
            for number in range(50):
                tasks.start_soon(ask, number)

    answers, peer.script = {}, answer_backwards
    anyio.run(main, backend=backend)
    assert answers == {number: number for number in range(50)}
    assert len(peer.connections) == 1


@pytest.mark.parametrize("how", ["asyncio", "trio", "task.cancel"])
def test_cancelling_calls_at_any_point_disturbs_no_other(how, peer):
    """The large frames fill the socket in both directions, and the peer does not read while it writes."""
    chance = random.Random(1)
    finished = []

    async def ask(client, value):
        assert await client.call("status", value=value) == {"value": value}
        finished.append(value)

    async def ask_and_cancel(client, value, steps):
        async with anyio.create_task_group() as tasks:
            if how == "task.cancel":
                task = asyncio.create_task(ask(client, value))
            else:
                tasks.start_soon(ask, client, value)
            for _ in range(steps):
                await anyio.lowlevel.checkpoint()
            tasks.cancel_scope.cancel()
        if how == "task.cancel":
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task

    async def main():
        client = AsyncClient(peer.path, retry_for=0)
        for batch in range(15):
            with anyio.fail_after(PATIENCE):
                async with anyio.create_task_group() as tasks:
                    for number in range(6):
                        value = f"cancelled {batch} {number}" + "x" * chance.choice([0, 600_000])
                        tasks.start_soon(ask_and_cancel, client, value, chance.randrange(6))
                    tasks.start_soon(ask, client, f"kept {batch}")

    peer.script = echo
    anyio.run(main, backend="trio" if how == "trio" else "asyncio")
    assert sum(value.startswith("kept") for value in finished) == 15
    assert len(finished) < 15 * 7
    assert len(peer.connections) == 1


def test_a_call_in_a_cancelled_scope_sends_nothing(backend, peer):
    async def main():
        client = AsyncClient(peer.path)
        with anyio.CancelScope() as scope:
            scope.cancel()
            await client.conversation("c").delete()
        await client.call("status")

    anyio.run(main, backend=backend)
    assert [request["op"] for request in peer.requests] == ["status"]


def test_every_call_in_flight_survives_a_lost_connection(backend, peer):
    def hang_up_once(request):
        if len(peer.requests) == 10:
            raise HangUp
        return echo(request) if len(peer.requests) > 10 else None

    async def main():
        async def ask(number):
            answers.append((await client.call("status", value=number))["value"] - number)

        async with AsyncClient(peer.path) as client, anyio.create_task_group() as tasks:
            for number in range(10):
                tasks.start_soon(ask, number)

    answers, peer.script = [], hang_up_once
    anyio.run(main, backend=backend)
    assert answers == [0] * 10


def test_one_async_client_serves_many_event_loops_and_one_may_end_mid_call(peer):
    peer.script = echo
    client = AsyncClient(peer.path)

    async def main(number):
        with anyio.move_on_after(0.001):
            await client.call("status", hold=True)
        return (await client.call("status", value=number))["value"]

    def run(number):
        return anyio.run(main, number, backend=["asyncio", "trio"][number % 2])

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(run, range(12))) == list(range(12))


def test_closing_the_async_client_ends_its_waiting_calls(backend, peer):
    async def wait(client):
        with pytest.raises(RuntimeError, match="closed"):
            await client.call("status", hold=True)

    async def main():
        async with anyio.create_task_group() as tasks, AsyncClient(peer.path) as client:
            tasks.start_soon(wait, client)
            await anyio.to_thread.run_sync(peer.wait_for, 1)

    peer.script = echo
    anyio.run(main, backend=backend)


def test_the_reply_to_an_interrupted_call_reaches_no_later_call(peer):
    def interrupt(*_):
        raise KeyboardInterrupt

    def script(request):
        if request["value"] == "first":
            interrupted.wait(PATIENCE)
        return echo(request)

    def send_signal():
        peer.wait_for(1)
        signal.pthread_kill(caller, signal.SIGUSR1)

    caller, interrupted, peer.script = threading.get_ident(), threading.Event(), script
    client, previous = Client(peer.path), signal.signal(signal.SIGUSR1, interrupt)
    threading.Thread(target=send_signal).start()
    with pytest.raises(KeyboardInterrupt):
        client.call("status", value="first")
    signal.signal(signal.SIGUSR1, previous)
    interrupted.set()
    assert client.call("status", value="second") == {"value": "second"}


FORKING = """
import os, sys
from recentd.protocol import Client

client = Client(sys.argv[1], retry_for=0)
client.call("status")
child = os.fork()
for _ in range(50):
    assert client.call("append", value=os.getpid()) == {"value": os.getpid()}
if not child:
    client.close()
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
client.call("status")
assert not {"anyio", "trio", "httpx", "tiktoken"} & sys.modules.keys()
"""


def test_a_forked_child_has_its_own_connection_and_keys(peer):
    peer.script = echo
    subprocess.run([sys.executable, "-c", FORKING, os.fspath(peer.path)], check=True, timeout=PATIENCE)
    assert len(peer.connections) == 2
    assert len({request["key"] for request in peer.requests if request["op"] == "append"}) == 100


def test_each_concurrent_reply_is_applied_to_the_copy_whose_cursor_it_answers(connect, peer):
    a, b, c, d = ({"role": "user", "content": letter} for letter in "abcd")
    chat = connect(peer.path).conversation("c")
    peer.play(context([a, b], "1"), None, context([c], "2", keep=0), context([], "4", keep=3))
    chat.context()
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(chat.context)
        peer.wait_for(2)
        assert chat.context().messages == [c]
        peer.answer(peer.requests[1], context([d], "3", keep=2))
        assert slow.result(PATIENCE).messages == [a, b, d]
    assert chat.context().messages == [a, b, d]
    assert [request.get("cursor") for request in peer.requests] == [None, "1", "1", "3"]
