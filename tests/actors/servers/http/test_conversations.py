"""Which conversation a request through the gateway continues."""

import json

import pytest

from recentd.scripts.testing.process import DaemonProcess
from tests.actors.servers.http.support import ADMIN, BUDGET, TOKEN, ask, http_client, options, stored_name, tokens
from tests.support.daemon_data import dialogue, say, traces
from tests.support.live_chats import history

SYSTEM = say("You plan deliveries.", "system")


def test_conversations_that_share_a_system_prompt_and_an_opening_stay_apart(app, provider, client):
    twins = {topic: [say("Hello"), say("Hi", "assistant"), *dialogue(81, topic)] for topic in ("apples", "pears")}
    names = {}
    for length in (3, 41, 83):
        for topic, other in (("apples", "pears"), ("pears", "apples")):
            names[topic] = stored_name(ask(app, [SYSTEM, *twins[topic][:length]]))
            assert other not in provider.requests[-1].prompt
    assert {topic: history(client.conversation(name)) for topic, name in names.items()} == twins


def test_a_moving_reminder_and_a_sub_agent_under_one_session_id_do_not_disturb_it(app, client):
    session, reminder = {"x-session-id": "one"}, say("Remember the rules.", "system")
    names = [
        stored_name(ask(app, [SYSTEM, *dialogue(length, topic), reminder], headers=session))
        for length in (3, 5, 7)
        for topic in ("main", "sub-agent")
    ]
    assert names == names[:2] * 3
    assert history(client.conversation(names[0]))[:7] == dialogue(7, "main")
    assert history(client.conversation(names[1]))[:7] == dialogue(7, "sub-agent")


def test_a_title_request_leaves_the_main_conversation_whole(app, client):
    session = {"x-session-id": "one"}
    name = stored_name(ask(app, dialogue(81), headers=session))
    memos = client.conversation(name).status().covered
    title = ask(app, [say("Write a title.", "system"), dialogue(1)[0]], headers=session, max_tokens=32_000)
    assert (title.status_code, title.headers.get("x-recentd-conversation")) == (200, None)
    assert stored_name(ask(app, dialogue(83), headers=session)) == name
    assert history(client.conversation(name)) == dialogue(83)
    assert client.conversation(name).status().covered >= memos > 0


def test_a_side_request_with_the_whole_history_is_fitted_too(app, provider):
    provider.window = BUDGET
    stored_name(ask(app, dialogue(81)))
    side = [say("You write summaries.", "system"), *dialogue(82), say("Summarise all of this.")]
    stored_name(ask(app, side, headers={"x-codex-turn-metadata": '{"request_kind":"compaction"}'}, max_tokens=100))
    assert provider.refusals == []


def test_a_tiny_output_limit_changes_nothing_and_is_warned_of(app, provider, gateway):
    assert stored_name(ask(app, dialogue(81))) == stored_name(ask(app, dialogue(83), max_tokens=16))
    assert provider.requests[-1].body["max_tokens"] == 16
    assert provider.requests[-1].tokens <= BUDGET
    assert 'event="tiny output limit"' in gateway.log


def test_a_client_that_goes_direct_again_can_take_the_fitted_context_with_it(app, provider, client):
    provider.window = BUDGET
    name = stored_name(ask(app, dialogue(81)))
    with http_client(provider.origin, "k") as direct:
        assert ask(direct, dialogue(81)).status_code == 400
        assert ask(direct, client.conversation(name).context().messages).status_code == 200


@pytest.mark.parametrize(
    "header",
    ["session-id", "session_id", "thread-id", "x-session-id", "x-claude-code-agent-id", "x-recentd-conversation"],
)
def test_a_session_id_narrows_the_search(app, header):
    first, second, again = (stored_name(ask(app, dialogue(3), headers={header: each})) for each in "aba")
    assert first == again != second


def test_a_name_comes_back_as_the_cli_takes_it(app, client):
    name = stored_name(ask(app, dialogue(1), headers={"x-recentd-conversation": "café 北".encode()}))
    assert name.endswith("/café 北")
    assert history(client.conversation(name)) == dialogue(1)


def test_two_keys_never_meet_and_neither_is_stored_or_logged(app, gateway, provider, key):
    named = {"x-recentd-conversation": "shared", "x-recentd-owner": "ann"}
    mine = stored_name(ask(app, dialogue(81, "zucchini"), headers=named))
    for other in ({"authorization": f"Bearer {key}-2"}, {"x-api-key": f"{key}-3"}, {"api-key": f"{key}-4"}):
        assert stored_name(ask(app, [say("What about zucchini?")], headers=named | other)) != mine
        assert "depot" not in provider.requests[-1].prompt
    assert provider.requests[0].headers["authorization"] == f"Bearer {key}"
    assert traces(gateway, key) == []
    assert key not in gateway.log


def test_a_single_user_keeps_a_conversation_through_a_new_token_and_a_restart(provider):
    with DaemonProcess(**options(provider, http_scope="single")) as daemon:
        with http_client(f"{daemon.http_url}/{TOKEN}", "first") as app:
            name = stored_name(ask(app, dialogue(81)))
        daemon.restart()
        with http_client(daemon.http_url, "refreshed") as app:
            assert ask(app, dialogue(83)).status_code == 401
            assert stored_name(ask(app, dialogue(83), headers={"x-recentd-token": TOKEN})) == name
    before, after = provider.requests
    assert after.messages == before.messages + dialogue(83)[-2:]
    assert TOKEN not in json.dumps([before.head.decode(), after.headers])


def test_two_daemons_on_postgres_serve_one_conversation_in_turn(provider, postgres_url, start_daemon, key):
    provider.window = BUDGET
    first, second = (start_daemon(**options(provider, store=postgres_url)) for _ in range(2))
    with http_client(first.http_url, key) as one, http_client(second.http_url, key) as two:
        replies = [ask((one, two)[turn % 2], dialogue(3 + 6 * turn)) for turn in range(20)]
        names = set(map(stored_name, replies))
        page = two.post("/recentd/history", json={"conversation": min(names)}, headers=ADMIN).json()
    assert (len(names), provider.refusals) == (1, [])
    assert tokens(replies[-1])["received"] > 2 * BUDGET
    assert [entry["message"] for entry in page["result"]["entries"]] == dialogue(117)
