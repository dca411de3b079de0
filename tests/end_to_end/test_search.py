"""Search, the ledger, pins and recall, through a real daemon."""

import json
import sqlite3
from contextlib import closing

import pytest

from recentd.protocol import Client
from recentd.scripts.fake_llm import Reply
from tests.support.stored_chat import assistant, call, result, small_talk, user


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request, start_daemon):
    return start_daemon(store=request.getfixturevalue("postgres_url") if request.param == "postgres" else None)


def found(chat, query):
    return [hit.seq for hit in chat.search(query)]


def talk(chat, count):
    """Plays `count` messages as an application would, and returns the last context."""
    messages = small_talk(count)
    for question, answer in zip(messages[::2], messages[1::2], strict=True):
        chat.turn(question)
        chat.append(answer)
    return chat.turn(user("And then?"))


def text_of(context):
    return json.dumps(context.messages, ensure_ascii=False)


def test_search_follows_appends_a_crash_forks_rewinds_and_deletes(backend):
    with Client(backend.socket) as client:
        chat, other = client.conversation("chat"), client.conversation("other")
        other.append(user("zebra okapi tapir"), small_talk(400))
        chat.append(user("the zebras"), small_talk(400))
        [hit] = chat.search("zebra okapi")
        assert (hit.seq, hit.text) == (1, "the zebras")

        chat.append(user("an okapi"), small_talk(400))
        backend.kill()
        backend.start()
        assert found(chat, "okapi") == [402]

        fork = chat.fork("fork", seq=500)
        chat.rewind(401)
        chat.append(user("a tapir"))
        assert (found(chat, "okapi"), found(chat, "tapir")) == ([], [402])
        assert (found(fork, "okapi"), found(fork, "tapir")) == ([402], [])

        chat.delete()
        assert found(chat, "zebra") == []
        chat.append(small_talk(400))
        assert (found(chat, "zebra"), found(fork, "zebra")) == ([], [1])


def test_a_deleted_conversation_leaves_neither_its_words_nor_the_secret_of_its_index(start_daemon):
    daemon = start_daemon()

    def on_disk():
        return b"".join(path.read_bytes() for path in daemon.data.rglob("*") if path.is_file())

    with Client(daemon.socket) as client:
        chat = client.conversation("chat")
        chat.append(user("qzxwvkjh"), small_talk(400))
        assert found(chat, "qzxwvkjh") == [1]
        with closing(sqlite3.connect(f"file:{daemon.data}/recentd.db?mode=ro", uri=True)) as database:
            [(secret,)] = database.execute("SELECT secret FROM search_spans")
        assert all(trace in on_disk() for trace in (b"xwvkjh", secret))
        chat.delete()
    assert not any(trace in on_disk() for trace in (b"xwvkjh", secret))


def test_search_follows_what_sync_replaces(chat):
    history = small_talk(300)
    chat.sync([{"role": "system", "content": "zebra"}, *history, user("okapi")])
    assert (found(chat, "zebra"), found(chat, "okapi")) == ([1], [302])
    chat.sync([{"role": "system", "content": "tapir"}, *history, user("lemur")])
    assert [found(chat, word) for word in ("zebra", "okapi", "tapir", "lemur")] == [[], [], [1], [302]]


def test_identifiers_and_pins_survive_a_forgetful_model_an_outage_and_a_restart(start_daemon, llm):
    llm.default = Reply(summary="Nothing worth keeping.")
    daemon = start_daemon(budget=800, llm_url=llm.url, llm_model="m")
    rule = "Never book a flight that leaves before noon."
    with Client(daemon.socket) as client:
        chat = client.conversation("chat")
        chat.append(user("Hello"), call(path="plans/trip.yaml"), result("booking QX7P2M"), assistant("Done."))
        chat.append(user(rule), pin=True)
        context = talk(chat, 200)
        assert chat.status().start > 100
        assert "Nothing worth keeping." in text_of(context)

        llm.default = "server_error"
        chat.configure(wait=0)
        chat.append(call(path="plans/hotel.yaml"), result("saved"))
        assert talk(chat, 100).degraded
        daemon.restart()
        assert set(chat.status().ledger) == {"plans/trip.yaml", "QX7P2M", "plans/hotel.yaml"}
        text = text_of(chat.context())
        assert all(kept in text for kept in ("plans/trip.yaml", "QX7P2M", "plans/hotel.yaml", rule))


def test_the_ledger_follows_a_rewind(chat):
    chat.configure(budget=800)
    chat.append(user("Hello"), call(path="kept/file.py"), result("ok"))
    middle = talk(chat, 100).seq
    chat.append(call(path="undone/file.py"), result("ok"))
    talk(chat, 100)
    assert set(chat.status().ledger) == {"kept/file.py", "undone/file.py"}
    chat.rewind(middle)
    text = text_of(chat.context())
    assert "kept/file.py" in text
    assert "undone/file.py" not in text


@pytest.fixture
def forgotten(chat):
    """A conversation whose window no longer holds a fact. The opening would keep it if the user had said it."""
    chat.configure(budget=1_000)
    chat.append(user("Hello"))
    chat.append(assistant("My parrot is called Biscuit.", name="guest"), times=["2025-05-08T10:00:00Z"])
    chat.append(small_talk(201))
    chat.compact(summary="They chatted.")
    return chat


def test_recall_quotes_an_old_message_for_one_reply_and_keeps_the_prefix(forgotten):
    plain = forgotten.turn(assistant("Yes?"), user("What did I name my parrot?")).messages
    assert "Biscuit" not in json.dumps(plain)
    context = forgotten.context(query="What did I name my parrot?")
    assert "[2025-05-08]\\nguest: My parrot is called Biscuit." in text_of(context)
    assert context.messages[: len(plain) - 1] == plain[:-1]
    assert context.tokens <= context.budget
    assert forgotten.context().messages == plain
    assert forgotten.context(query="okapi").messages == plain


def test_recall_shows_the_matching_part_of_a_long_result(forgotten):
    lines = [f"check {number} passed" for number in range(2_000)]
    lines[1_200] = "the quarantine check failed"
    seq = forgotten.append(call(suite="all"), result("\n".join(lines)))
    forgotten.append(small_talk(41))
    text = text_of(forgotten.context(query="What about the quarantine?"))
    assert "the quarantine check failed" in text
    assert f"seq {seq}" in text


def test_recall_never_parts_a_call_from_its_result(forgotten):
    context = forgotten.turn(user("Look it up"), call(topic="birds"), result("nothing"), query="parrot")
    assert "Biscuit" in text_of(context)
    at = context.messages.index(call(topic="birds"))
    assert context.messages[at + 1]["tool_call_id"] == "call_1"


def test_older_rounds_give_way_to_recall_for_that_reply_alone(forgotten):
    while forgotten.status().gauge.fill < 0.7:
        forgotten.append(small_talk(2))
    forgotten.configure(auto=False)
    plain = forgotten.turn(user("So?")).messages
    context = forgotten.context(query="parrot football gardening")
    assert "Biscuit" in text_of(context)
    assert len(context.messages) < len(plain)
    assert context.tokens <= context.budget
    assert forgotten.context().messages == plain
