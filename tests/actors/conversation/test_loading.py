"""Windows that are built from the store: beside another writer, and from what format 1 left."""

import pytest
from msgspec.structs import replace

from recentd.actors.compaction import tokens
from recentd.actors.compaction.rounds import pack
from recentd.actors.conversation import commands, queries
from recentd.actors.conversation.loading import VersionConflict
from recentd.protocol import requests
from recentd.scripts.testing.validator import Validator
from recentd.storage.records import Identifier, Memo
from tests.support.inline_conversation import Bench, finish
from tests.support.media import pdf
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


def document(pages):
    source = {"type": "base64", "media_type": "application/pdf", "data": pdf(pages)}
    return user([{"type": "text", "text": "Read this."}, {"type": "document", "source": source}])


def as_format_1_stored(store, monkeypatch, messages, **fields):
    bench = Bench(store, budget=20_000)
    with monkeypatch.context() as patch:
        patch.setattr(tokens, "media_tokens", lambda media: 2_500)
        bench.append(messages, **fields)
    settings, layout = replace(bench.window.settings, counted_from=0), replace(bench.window.layout, redacted=False)
    finish(bench.state.commit(replace(bench.window, settings=settings, layout=layout)))
    assert Validator().faults(bench.context().messages, 20_000)
    bench.state = bench.reloaded()
    return bench


@pytest.mark.parametrize("later", [0, 1_200], ids=["verbatim", "in the opening"])
def test_media_that_format_1_counted_flat_are_counted_again(bench_store, monkeypatch, later):
    bench = as_format_1_stored(bench_store, monkeypatch, [document(30), *dialogue(later + 1)[1:]])
    assert not Validator().faults(bench.context().messages, 20_000)
    bench.append(dialogue(1))
    assert bench.reloaded().window == bench.window
    bench.ask(commands.rewind, requests.Rewind, seq=1)
    assert not Validator().faults(bench.context().messages, 20_000)
    bench.ask(commands.configure, requests.Configure, policy={"budget": 200_000})
    assert bench.window.tokens > 90_000


def test_a_load_does_not_measure_media_that_were_counted_right(bench_store, monkeypatch):
    bench = Bench(bench_store, budget=20_000)
    bench.append([document(2)])
    monkeypatch.setattr(tokens, "media_tokens", lambda media: pytest.fail("measured again"))
    assert bench.reloaded().window == bench.window
