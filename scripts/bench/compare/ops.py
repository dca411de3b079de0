"""The part that times every operation, on a small conversation and on a very long one."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

from recentd.protocol import Client, Conversation, TooLarge
from recentd.scripts.bench.compare.bench import Bench
from recentd.scripts.bench.compare.figures import Figure
from recentd.scripts.bench.compare.long_store import LONG, long_store, median_ms, query
from recentd.scripts.bench.environment import PREFIX
from recentd.scripts.bench.numbers import quantity

_SMALL_TURNS = 50

Step = Callable[[], object]


def ops(bench: Bench) -> Iterator[Figure]:
    """Every operation on the very long conversation, median; the notes give it on one of 100 messages"""
    store = long_store(bench)
    yield from (Figure(step, 1e3 * seconds, "ms") for step, seconds in store.steps.items())
    with bench.daemon(data=store.data) as daemon, Client(daemon.socket) as client:
        small = client.conversation(f"{PREFIX}small")
        small.append(bench.corpus.messages(0, _SMALL_TURNS))
        small.compact()
        small.search(query(bench, 0))
        on_small, on_long = (_time_all(bench, client, chat) for chat in (small, client.conversation(LONG)))
    for name, baseline in on_small.items():
        value = on_long.get(name)
        note = f"small: {quantity(baseline, 'ms')}" + ("" if value else "; too large for one frame")
        yield Figure(name, value, "ms", note, baseline=baseline)


def _time_all(bench: Bench, client: Client, chat: Conversation) -> dict[str, float]:
    times = {}
    for name, prepare, operation in _operations(bench, client, chat):
        with contextlib.suppress(TooLarge):
            times[name] = median_ms(bench, operation, prepare)
    return times


def _operations(bench: Bench, client: Client, chat: Conversation) -> list[tuple[str, Step, Step]]:
    """For each operation: its name, its untimed preparation, and the call to time."""
    history = [entry.message for entry in chat.entries()]
    last, words, pair = len(history), query(bench, 1), bench.corpus.turn(1, 0)
    copy = client.conversation(f"{chat.name}-copy")
    numbers, secret, newest = itertools.count(1), "a-secret-to-redact", 0

    def nothing() -> None:
        pass

    def append() -> None:
        chat.append(*pair)

    def fork() -> None:
        copy.delete()
        chat.fork(copy.name)

    def fork_with_secret() -> None:
        fork()
        copy.append({"role": "user", "content": secret})

    def fork_with_owner() -> None:
        fork()
        copy.configure(owner=copy.name)

    def search_owner() -> None:
        client.search(words, owner=copy.name)

    def append_after_last() -> None:
        nonlocal newest
        newest = chat.append(*pair, last=newest)

    def note_last() -> None:
        nonlocal newest
        newest = chat.turn(*pair).seq

    def reload() -> None:
        chat.close()  # which also makes the client forget what it has sent
        chat.context()

    return [
        ("context", nothing, lambda: chat.context().messages),
        ("context with a query", nothing, lambda: chat.context(query=words).messages),
        ("search", nothing, lambda: chat.search(words)),
        ("history, the first 100", nothing, lambda: chat.history(limit=100)),
        ("history, the last 100", nothing, lambda: chat.history(after=max(0, last - 100))),
        ("history, all", nothing, lambda: list(chat.entries())),
        ("memos", nothing, chat.memos),
        ("jobs", nothing, chat.jobs),
        ("status", nothing, chat.status),
        ("list", nothing, client.list),
        ("sync, the whole list", reload, lambda: chat.sync(history).messages),
        ("sync, two more messages", lambda: history.extend(pair), lambda: chat.sync(history).messages),
        ("append", nothing, append),
        ("turn", nothing, lambda: chat.turn(*pair).messages),
        ("append with last", note_last, append_after_last),
        ("context at an earlier seq", note_last, lambda: chat.context(at=newest - len(pair)).messages),
        ("configure", nothing, lambda: chat.configure(budget=8_000 + next(numbers))),
        ("pin", lambda: chat.unpin(3), lambda: chat.pin(3)),
        ("unpin", lambda: chat.pin(3), lambda: chat.unpin(3)),
        ("compact", append, chat.compact),
        ("compact with redo", nothing, lambda: chat.compact(redo=True)),
        ("close", append, chat.close),
        ("rewind a little", append, lambda: chat.rewind(last)),
        ("fork", copy.delete, lambda: chat.fork(copy.name)),
        ("rewind by half", fork, lambda: copy.rewind(last // 2)),
        ("redact", fork_with_secret, lambda: copy.redact(secret)),
        ("system", nothing, lambda: copy.system({"role": "system", "content": f"Prompt {next(numbers)}."})),
        ("an owner's first context with a query", fork_with_owner, lambda: copy.context(query=words).messages),
        ("an owner's search", search_owner, search_owner),
        ("an owner's list", nothing, lambda: client.list(owner=copy.name)),
        ("delete", fork, copy.delete),
    ]
