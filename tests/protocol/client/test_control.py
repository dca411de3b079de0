"""Owners, corrections and past contexts, through each client."""

import pytest

from recentd.protocol import Conflict


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def client(connect, daemon):
    return connect(daemon.socket)


def test_last_stops_a_double_submit(chat):
    assert chat.append(user("Pay"), last=0) == 1
    for submit in (chat.append, chat.turn):
        with pytest.raises(Conflict):
            submit(user("Pay"), last=0)
    assert chat.turn(user("Thanks"), last=1).messages == [user("Pay"), user("Thanks")]


def test_a_new_system_prompt_is_served_and_a_past_context_keeps_the_old_one(chat):
    old, new = ({"role": "system", "content": f"Returns within {days} days."} for days in (30, 14))
    before = chat.turn(old, user("Hello")).messages
    chat.append({"role": "assistant", "content": "Hi."})
    chat.system(new)
    assert chat.context(at=2).messages == before
    assert chat.turn(user("And now?")).messages[:2] == [new, user("Hello")]


@pytest.mark.parametrize("by_another_client", [False, True])
def test_redacted_text_leaves_the_clients_copy_and_a_sync_does_not_bring_it_back(
    chat, connect, daemon, by_another_client
):
    history = [user("I live in Zanzibar.")]
    assert chat.sync(history).messages == chat.context().messages == history
    redactor = connect(daemon.socket).conversation(chat.name) if by_another_client else chat
    assert redactor.redact("Zanzibar") == 1
    for context in (chat.context(), chat.sync(history), chat.sync([*history, user("Where?")])):
        assert context.messages[0]["content"].startswith("I live in ")
        assert "Zanzibar" not in str(context.messages)
    assert chat.history(displaced=True).entries == []


def test_sync_takes_the_providers_count(chat):
    history, counted = [], None
    for _ in range(4):
        history.append(user("The river is wide. " * 100))
        chat.sync(history, input_tokens=counted)
        counted = 750 * len(history)
    assert chat.status().scale == pytest.approx(1.5, abs=0.1)


def test_a_memo_is_replaced_in_place(chat):
    chat.append([{"role": role, "content": "A story. " * 20} for role in ["user", "assistant"] * 5])
    chat.compact(summary="Wrong.", covered=4)
    chat.compact(summary="Right.", redo=True)
    assert (chat.status().memo, chat.status().covered) == ("Right.", 4)


def test_lists_searches_and_the_history_tool_reach_an_owners_conversations_and_no_others(client, name):
    owners = {f"{name}-old": "ada", f"{name}-new": "ada", f"{name}-other": "bo"}
    for number, (conversation, owner) in enumerate(owners.items()):
        client.conversation(conversation).configure(owner=name + owner)
        client.conversation(conversation).append(user(f"My locker is L{number}."))
    assert client.list(owner=name + "ada") == [f"{name}-new", f"{name}-old"]
    assert [hit.conversation for hit in client.search("locker", owner=name + "bo")] == [f"{name}-other"]
    matches = client.conversation(f"{name}-new").run_tool("search_history", {"query": "locker"}).split("\n\n")[1:]
    assert {(line.split(",")[0], line[-3:]) for line in matches} == {
        ("[an earlier conversation", "L0."),
        ("[seq 1", "L1."),
    }
