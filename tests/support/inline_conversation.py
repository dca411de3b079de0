"""A conversation's own code on a real store, with no event loop, actor or model: each request runs to its end."""

import inspect
import itertools
from types import SimpleNamespace

from msgspec import Raw
from msgspec.msgpack import decode, encode
from msgspec.structs import replace

from recentd.actors.conversation import commands, queries
from recentd.actors.conversation import sync as syncing
from recentd.actors.conversation.sharing import ExclusiveStore
from recentd.actors.conversation.state import ConversationState
from recentd.actors.runtime import threads
from recentd.actors.runtime.events import Monitor
from recentd.protocol import requests
from recentd.protocol.policy import Policy
from recentd.storage.records import Memo
from recentd.storage.search.found import Found

_names = itertools.count()


def without_threads(monkeypatch):
    async def inline(*arguments, **_):
        return arguments[-1]()

    monkeypatch.setattr(threads, "read", inline)
    monkeypatch.setattr(threads, "compute", inline)


def finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waited for something")


class Bench:
    def __init__(self, store, default_budget=32_000, **policy):
        async def commit(write):
            return store.commit([write])[0]

        async def recall(head, last, owner, query, before, most):
            return [*map(Found, store.entries(head.id, 1, before - 1, max_bytes=4 * most))] if before > 1 else []

        self.name = f"bench-{next(_names)}"
        self.services = SimpleNamespace(
            default_policy=Policy(budget=default_budget),
            store=store,
            sharing=ExclusiveStore(store, writer=None),
            writer=SimpleNamespace(commit=commit),
            indexer=SimpleNamespace(note=lambda *_: None, recall=recall),
            summarizer=SimpleNamespace(local=False),
            monitor=Monitor(),
        )
        self.state = self.reloaded()
        self.ask(commands.configure, requests.Configure, policy=policy)

    @property
    def window(self):
        return self.state.window

    def reloaded(self):
        state = ConversationState(self.name, self.services, restore_backoff=None)
        finish(state._load())
        return state

    def ask(self, handler, request, *more, **fields):
        if "messages" in fields:
            fields["messages"] = [Raw(encode(message)) for message in fields["messages"]]
        services = {"default": self.services.default_policy} | vars(self.services)
        needed = [services[name] for name in inspect.signature(handler).parameters if name in services]
        return finish(handler(self.state, *needed, request(conversation=self.name, **fields), *more))

    def append(self, messages, **fields):
        return self.ask(commands.append, requests.Append, 0, messages=messages, **fields)

    def sync(self, messages):
        self.ask(syncing.sync, requests.Sync, 0, messages=messages)

    def context(self, **fields):
        result = self.ask(queries.context, requests.Context, **fields)
        return replace(result, messages=[decode(message) for message in result.messages])

    def memo_arrives(self, covered, text):
        memo = Memo(covered, text, 0.0)
        finish(self.state.commit(replace(self.window, memo=memo), memo=memo))
