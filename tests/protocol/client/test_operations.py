"""Each operation, against a real daemon."""

import threading

import pytest

from recentd.protocol import AsyncClient, BadRequest, CannotFit, Client, Conflict, NotFound
from tests.protocol.client.peer import PATIENCE


def say(number, words=1):
    return {"role": ["user", "assistant"][number % 2], "content": f"Message {number} is about" + " rivers" * words}


def talk(count, words=1):
    return [say(number, words) for number in range(count)]


def test_every_operation_gives_its_typed_result(connect, daemon, name):
    client = connect(daemon.socket)
    chat = client.conversation(name)
    assert chat.configure(budget=2_000, auto=False).budget == 2_000
    assert chat.append(talk(30, 20)) == 30
    context = chat.turn({"role": "user", "content": "Where is the lighthouse?"})
    assert (len(context.messages), context.seq, context.budget, context.degraded) == (31, 31, 2_000, False)
    assert [hit.seq for hit in chat.search("lighthouse")] == [31]
    page = chat.history(after=1, limit=2)
    assert ([entry.message for entry in page.entries], page.more) == (talk(3, 20)[1:], True)

    chat.pin(2)
    chat.pin(3)
    chat.unpin(2)
    assert chat.status().pins == [3]
    assert chat.compact(summary="They spoke of rivers.", covered=10) == "merged"
    assert [(memo.covered, memo.text) for memo in chat.memos()] == [(10, "They spoke of rivers.")]
    assert chat.compact() == "merged"
    assert chat.jobs(limit=1)[0].kind == "compact"

    assert chat.fork(f"{name}-copy", seq=4).context().messages == talk(4, 20)
    assert client.list(name) == [name, f"{name}-copy"]
    chat.rewind(2)
    chat.close()
    assert client.call("context", conversation=name)["messages"] == talk(2, 20)
    with pytest.raises(Conflict):
        chat.delete(seq=1)
    chat.delete()
    with pytest.raises(NotFound):
        chat.status()
    assert client.status().pid == daemon.pid


def test_entries_go_through_every_page(connect, daemon, name):
    chat = connect(daemon.socket).conversation(name)
    chat.append(talk(1_100))
    assert [entry.seq for entry in chat.entries(after=5)] == list(range(6, 1_101))


def test_contexts_built_from_cursors_equal_whole_ones_through_steps_and_rewinds(client, chat):
    chat.configure(budget=600, auto=False)
    for number in range(60):
        query = "message 3" if number % 7 == 0 else None
        context = chat.turn(say(number, 25), query=query)
        assert context.messages == client.call("context", conversation=chat.name, query=query)["messages"]
        if number % 20 == 19:
            client.call("rewind", conversation=chat.name, seq=context.seq - 4)
    assert chat.status().start > 1


def test_a_turn_that_cannot_fit_says_that_it_was_stored(chat):
    chat.configure(budget=200)
    with pytest.raises(CannotFit) as raised:
        chat.turn({"role": "system", "content": "rule " * 500}, say(0))
    assert raised.value.details["seq"] == len(chat.history().entries) == 2


def test_a_bad_argument_is_refused_by_name(chat):
    with pytest.raises(BadRequest, match="budget"):
        chat.configure(bugdet=500)
    with pytest.raises(BadRequest):
        chat.append("just text")
    assert chat.context().messages == []


def test_sync_sends_only_what_changed_and_notices_edits_in_place(relay, chat):
    syncing = Client(relay.path).conversation(chat.name)
    history = [{"role": "system", "content": "It is Monday."}, *talk(10)]

    def sent():
        assert syncing.sync(history).messages == history
        assert [entry.message for entry in chat.entries()] == history
        return relay.requests[-1]["messages"]

    assert sent() == history
    assert sent() == []
    history.append(say(10))
    assert sent() == history[-1:]
    history[0]["content"] = "It is Tuesday."
    assert sent() == history[:1]
    history[9]["content"] = "Edited."
    assert sent() == history[9:]
    del history[8:]
    assert sent() == []
    history[2]["content"] = "Edited early."
    sent()


@pytest.mark.parametrize("change", ["rewind", "system", "delete", "append"])
def test_sync_restores_its_list_after_another_client_changed_the_conversation(daemon, chat, change):
    history = [{"role": "system", "content": "Be kind."}, *talk(6)]
    chat.sync(history)
    other = Client(daemon.socket).conversation(chat.name)
    if change == "system":
        other.sync([{"role": "system", "content": "Be rude."}, *history[1:]])
    else:
        if change != "append":
            other.rewind(2) if change == "rewind" else other.delete()
        other.append(talk(8, 2))
    history.append(say(6))
    assert chat.sync(history).messages == history


def test_watch_gives_events_until_another_thread_closes_it(client, chat):
    chat.append(talk(40, 20))
    with client.watch(chat.name) as events:
        chat.compact()
        first = next(events)
        assert (first.kind, first.conversation) == ("job_started", chat.name)
        reader = threading.Thread(target=list, args=[events])
        reader.start()
    reader.join(PATIENCE)
    assert not reader.is_alive()


async def test_watch_is_an_async_iterator_too(daemon, name):
    async with AsyncClient(daemon.socket) as client, client.watch(name) as events:
        await client.conversation(name).append(talk(40, 20))
        await client.conversation(name).compact()
        kinds = []
        async for event in events:
            kinds.append(event.kind)
            if event.kind == "job_merged":
                break
    assert kinds[0] == "job_started"
