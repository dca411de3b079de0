"""Windows that are built from the store: beside another writer, and from what format 1 left."""

import pytest
from msgspec.structs import replace

from recentd.actors.compaction.rounds import pack
from recentd.actors.conversation import commands, queries
from recentd.actors.conversation.loading import VersionConflict
from recentd.protocol import requests
from recentd.storage.records import Identifier, Memo
from tests.support.inline_conversation import Bench, finish
from tests.support.shapes import Chat, dialogue, text_of, user

HISTORY = dialogue(40)
CALL = Chat().reply(None, [("c", {})])


@pytest.mark.parametrize("rewound_to", [0, 3, 30])
@pytest.mark.parametrize(
    "act",
    [
        lambda bench: bench.sync([*HISTORY[:40], *CALL, *Chat().results([("c", "ok")])]),
        lambda bench: finish(bench.state.truncated(40)),
        lambda bench: bench.sync(HISTORY),
        lambda bench: bench.ask(commands.configure, requests.Configure, policy={"budget": 400}),
        lambda bench: bench.ask(commands.pin, requests.Pin, seq=35),
        lambda bench: bench.ask(queries.history, requests.History),
    ],
    ids=["edit", "rewind", "sync", "configure", "pin", "history"],
)
def test_a_read_of_another_version_is_outdated(bench_store, act, rewound_to):
    bench = Bench(bench_store, budget=500)
    bench.append(HISTORY)
    stale = bench.reloaded()
    bench.ask(commands.rewind, requests.Rewind, seq=rewound_to)
    bench.state = stale
    with pytest.raises(VersionConflict):
        act(bench)


def test_secrets_that_format_1_kept_leave_the_opening_and_are_not_recalled(bench_store):
    key = "sk-proj-" + "aB3dE6gH9j" * 5
    bench = Bench(bench_store, budget=1_000)
    bench.append([*dialogue(1), user(f"Use {key} for PNR-4821."), *HISTORY[1:]])
    window, memo = bench.window, Memo(3, f"The key is {key}.", 0.0)
    ledger = (Identifier(key, 3, 3, 6.0, 40), Identifier("PNR-4821", 3, 3, 6.0, 5))
    layout = replace(window.layout, covered=3, ledger=ledger, digest=key, opening=pack(user(key)), redacted=False)
    finish(bench.state.commit(replace(window, layout=layout, memo=memo), memo=memo))
    assert key in text_of(bench.context().messages)

    bench.state = bench.reloaded()
    shown, recalled = (text_of(bench.context(query=query).messages) for query in (None, "key"))
    assert "PNR-4821" in shown
    assert "user: Use " in recalled.partition("<recalled_messages>")[2]
    assert key not in shown + recalled
