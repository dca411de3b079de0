"""How each side (recentd or a peer) does the standard turn, in every set-up that might be its fastest.

Peers are imported where they are used, which is in a process of their own.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

import attrs
import msgspec

from recentd.protocol import AsyncClient, Client
from recentd.protocol.messages import Message

BUDGET = 8_000
LAST_ITEMS = 60  # about what that budget holds

RECENTD, SESSION, LANGCHAIN, REDIS = "recentd", "SQLiteSession", "LangChain", "Redis"


@attrs.frozen
class SetupOptions:
    path: Path  # a server's socket, or a folder for files
    latency: float = 0.0  # of the summariser
    decode: bool = True


@attrs.frozen
class Side:
    fill: Callable[[str, Sequence[Message]], Awaitable[object]]  # stores messages, untimed
    turn: Callable[[str, Sequence[Message]], Awaitable[bool]]  # and gets the context; True if that is degraded


@attrs.frozen
class Setup:
    """With `threads` and `serial`, the side's coroutines block and never suspend."""

    open: Callable[[SetupOptions], contextlib.AbstractAsyncContextManager[Side]]
    schedule: Literal["tasks", "threads", "serial"] = "tasks"


async def _await_if_needed(result: Any) -> Any:
    """Lets one piece of code drive both the blocking and the async form of a client."""
    return await result if asyncio.iscoroutine(result) else result


@contextlib.asynccontextmanager
async def _recentd(options: SetupOptions, *, blocking: bool) -> AsyncIterator[Side]:
    client = Client(options.path) if blocking else AsyncClient(options.path)

    async def turn(name: str, messages: Sequence[Message]) -> bool:
        context = await _await_if_needed(client.conversation(name).turn(*messages))
        if options.decode and context.messages[-1] != messages[-1]:
            raise RuntimeError(f"the context of {name} does not end with the message that was sent")
        return bool(context.degraded)

    yield Side(lambda name, messages: _await_if_needed(client.conversation(name).append(messages)), turn)
    if isinstance(client, Client):
        client.close()
    else:
        await client.aclose()


@contextlib.asynccontextmanager
async def _session(options: SetupOptions, *, shared: bool, threads: int | None = None) -> AsyncIterator[Side]:
    from agents import SQLiteSession

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads))
    sessions: dict[str, SQLiteSession] = {}

    async def fill(name: str, messages: Sequence[Any]) -> None:
        sessions[name] = SQLiteSession(name, options.path / f"{'all' if shared else name}.db")
        await sessions[name].add_items(list(messages))

    async def turn(name: str, messages: Sequence[Any]) -> bool:
        await sessions[name].add_items(list(messages))
        await sessions[name].get_items(LAST_ITEMS)
        return False

    yield Side(fill, turn)
    for session in sessions.values():
        session.close()


@contextlib.asynccontextmanager
async def _redis(options: SetupOptions, *, blocking: bool) -> AsyncIterator[Side]:
    import redis.asyncio

    client: Any = (redis.Redis if blocking else redis.asyncio.Redis)(unix_socket_path=str(options.path))
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode

    async def turn(name: str, messages: Sequence[Message]) -> bool:
        both = client.pipeline(transaction=False).rpush(name, *map(encode, messages)).lrange(name, -LAST_ITEMS, -1)
        _, items = await _await_if_needed(both.execute())
        list(map(decode, items))
        return False

    yield Side(turn, turn)
    await _await_if_needed(client.close() if blocking else client.aclose())


def _langchain(options: SetupOptions, *, blocking: bool) -> Any:
    return resolve_name(f"{__package__}.langchain:open_agent")(options, blocking=blocking)


SETUPS: dict[str, dict[str, Setup]] = {
    RECENTD: {
        "asyncio": Setup(partial(_recentd, blocking=False)),
        "threads": Setup(partial(_recentd, blocking=True), "threads"),
    },
    SESSION: {
        "one file": Setup(partial(_session, shared=True)),
        "one file, one thread": Setup(partial(_session, shared=True, threads=1)),
        "a file each": Setup(partial(_session, shared=False)),
    },
    LANGCHAIN: {
        "asyncio": Setup(partial(_langchain, blocking=False)),
        "threads": Setup(partial(_langchain, blocking=True), "threads"),
        "one thread": Setup(partial(_langchain, blocking=True), "serial"),
    },
    REDIS: {
        "asyncio": Setup(partial(_redis, blocking=False)),
        "threads": Setup(partial(_redis, blocking=True), "threads"),
        "one thread": Setup(partial(_redis, blocking=True), "serial"),
    },
}

# What must be installed for each side.
PACKAGES = {
    RECENTD: (),
    SESSION: ("openai-agents",),
    LANGCHAIN: ("langchain", "langgraph-checkpoint-sqlite"),
    REDIS: ("redis", "hiredis"),
}
