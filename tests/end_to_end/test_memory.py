"""Recall across an owner's conversations, and by meaning, through a real daemon."""

import json
import subprocess
import sys

import pytest

from recentd.protocol import Client
from recentd.protocol.replies import Source
from tests.support.embeddings import embeddings_server
from tests.support.stored_chat import assistant, small_talk, user
from tests.support.waiting import eventually


def owned(client, name, owner, *messages, **policy):
    chat = client.conversation(name)
    chat.configure(owner=owner, **policy)
    if messages:
        chat.append(*messages, times=["2025-05-08T10:00:00Z"] * len(messages))
    return chat


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a_new_conversation_recalls_its_owners_past_until_that_is_removed(start_daemon, request, backend):
    store = request.getfixturevalue("postgres_url") if backend == "postgres" else None
    with (
        embeddings_server() as server,
        Client(start_daemon(store=store, embed_url=server.url, embed_model="tiny").socket) as client,
    ):
        first = owned(client, "first", "ann", user("I took up kickboxing in Lisbon."), assistant("Good luck."))
        owned(client, "theirs", "bob", user("I took up kickboxing in Oslo."))
        new = owned(client, "new", "ann")

        def recalled(query):
            return json.dumps(new.context(query=query).messages)

        eventually(lambda: "kickboxing in Lisbon" in recalled("martial arts"))
        context = new.turn(user("Where do I train?"), query="kickboxing")
        [message] = context.messages
        assert "[2025-05-08, another conversation]\\nuser: I took up kickboxing in Lisbon." in json.dumps(message)
        assert "Oslo" not in json.dumps(message)
        assert context.recalled == [Source("first", 1), Source("first", 2)]

        first.redact("kickboxing")
        assert "Lisbon" not in recalled("martial arts") + recalled("kickboxing")
        assert "Lisbon" in recalled("Lisbon")
        first.delete()
        assert "Lisbon" not in recalled("Lisbon")


def test_a_full_window_makes_room_for_the_owners_past_and_a_fork_is_not_repeated(start_daemon):
    with Client(start_daemon().socket) as client:
        owned(client, "first", "ann", *(user(f"Zebra {number} has stripes. " * 3) for number in range(30)))
        talk = [user("My task."), assistant("Yes."), *small_talk(40), user("And the okapi?")]
        chat = owned(client, "full", "ann", *talk, budget=1_000, auto=False)
        assert chat.context().messages == talk
        context = chat.context(query="zebra")
        assert context.tokens <= 1_000
        assert len(context.recalled) > 10
        assert [message["role"] for message in context.messages[:3]] == ["user", "assistant", "user"]
        assert context.messages[0] == talk[0]
        assert chat.context().messages == talk
        chat.fork("copy")
        assert chat.context(query="okapi").messages == talk


def test_recall_adds_no_text_after_results_while_a_hosted_call_is_running(start_daemon):
    hosted = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    turn = [
        assistant([hosted, {"type": "tool_use", "id": "toolu_1", "name": "run", "input": {}}]),
        user([{"type": "tool_result", "tool_use_id": "toolu_1", "content": "Done."}]),
    ]
    with Client(start_daemon().socket) as client:
        owned(client, "first", "ann", user("A zebra."))
        context = owned(client, "second", "ann", user("Look it up."), *turn).context(query="zebra")
    assert "A zebra." in json.dumps(context.messages[0])
    assert context.messages[1:] == turn


def test_numpy_is_not_imported_without_embeddings():
    code = "import sys, recentd.actors.daemon; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
