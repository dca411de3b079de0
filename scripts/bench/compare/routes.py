"""The part that times the ways to reach the daemon: both clients, the JSON API, the command line and the adapters."""

import asyncio
import json
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import httpx

from recentd.protocol import AsyncClient, Client
from recentd.protocol.client.blocking import finish
from recentd.protocol.messages import Message
from recentd.scripts.bench.compare.bench import Bench, missing_requirement
from recentd.scripts.bench.compare.figures import Figure
from recentd.scripts.bench.compare.long_store import LONG, long_store, median_ms, query
from recentd.scripts.bench.compare.setups import LANGCHAIN, SESSION
from recentd.scripts.bench.environment import PREFIX
from recentd.scripts.bench.numbers import quantity

_SMALL = 100  # messages

Step = Callable[[], object]


def routes(bench: Bench) -> Iterator[Figure]:
    """The same work by each route on a long conversation, median; the notes give it on one of 100 messages"""
    store, token, small = long_store(bench), secrets.token_hex(16), f"{PREFIX}routes"
    requests: dict[str, dict[str, Any]] = {
        "status": {},
        "context": {},
        "history": {"limit": 100},
        "search": {"query": query(bench, 1)},
        "turn": {"messages": bench.corpus.turn(1, 0)},
    }
    with (
        bench.daemon(data=store.data, http_port=0, http_token=token) as daemon,
        Client(daemon.socket) as client,
        httpx.Client(base_url=daemon.http_url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http,
        asyncio.Runner() as runner,
    ):
        async_client = AsyncClient(daemon.socket)
        call = [sys.executable, "-P", "-m", "recentd.scripts.cli", "call", "--socket", str(daemon.socket)]
        senders: dict[str, Callable[[str, dict[str, Any]], object]] = {
            "Client": lambda op, fields: client.call(op, **fields),
            "AsyncClient": lambda op, fields: runner.get_loop().run_until_complete(async_client.call(op, **fields)),
            "JSON API": lambda op, fields: http.post(f"/recentd/{op}", json=fields).raise_for_status().json(),
            "recentd call": lambda op, fields: subprocess.check_output([*call, op, json.dumps(fields)]),
        }
        client.conversation(small).append(bench.corpus.messages(0, _SMALL // 2))
        for name in small, LONG:
            client.conversation(name).search(query(bench, 0))  # so that no indexing runs beside the timing
        for op, fields in requests.items():
            for route, send in senders.items():
                steps = (partial(send, op, fields | {"conversation": name}) for name in (small, LONG))
                yield _figure(bench, f"{op}: {route}", *steps)

        def sync(name: str, history: list[Message]) -> Step:
            def turn() -> object:
                history.extend(bench.corpus.turn(0, len(history) // 2))
                return client.conversation(name).sync(history).messages

            return turn

        def langchain(name: str, history: list[Message]) -> Step:
            from langchain_core.messages import convert_to_messages

            from recentd.protocol.adapters.langchain_messages import LangChainTranslation

            messages = convert_to_messages(history)

            def turn() -> object:
                messages.extend(convert_to_messages(bench.corpus.turn(0, len(messages) // 2)))
                translation = LangChainTranslation(messages)
                return translation.restore(finish(translation.fit(client.conversation(name).core, {})))

            return turn

        def agents(name: str, history: list[Any]) -> Step:
            from recentd.protocol.adapters.openai_agents import RecentdSession

            client.conversation(name).append(history)

            async def turn() -> object:
                session = RecentdSession(name, async_client)
                await session.add_items(history[:2])
                return await session.get_items()

            return lambda: runner.get_loop().run_until_complete(turn())

        large = bench.scaled(10_000)
        for adapter, peer in (sync, None), (langchain, LANGCHAIN), (agents, SESSION):
            measure = f"a turn after {large:,} messages: {adapter.__name__}"
            if reason := peer and missing_requirement(peer):
                yield Figure(measure, None, "ms", reason)
                continue
            turns = []
            for label, size in ("small", _SMALL), ("large", large):
                name = f"{PREFIX}{adapter.__name__}-{label}"
                turns.append(adapter(name, bench.corpus.messages(0, size // 2)))
                turns[-1]()
                client.conversation(name).compact()
                client.conversation(name).search(query(bench, 0))  # so that no indexing runs beside the timing
            yield _figure(bench, measure, *turns)
        runner.run(async_client.aclose())


def _figure(bench: Bench, measure: str, on_small: Step, on_long: Step) -> Figure:
    baseline = median_ms(bench, on_small)
    return Figure(measure, median_ms(bench, on_long), "ms", f"small: {quantity(baseline, 'ms')}", baseline=baseline)
