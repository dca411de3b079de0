"""Starting, storing and reporting, through real daemons."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from recentd.actors.config import StartupError
from recentd.actors.servers.unix.outbox import MAX_UNREAD_EVENTS
from recentd.protocol import Client
from recentd.protocol.errors import BadRequest, RecentdError
from recentd.scripts.fake_llm import Reply
from tests.support.live_chats import BUDGET, exchange, history, next_event, talk_past, watching
from tests.support.waiting import eventually


def refusal(start_daemon, **options):
    with pytest.raises(StartupError) as refused:
        start_daemon(**options)
    [line] = str(refused.value).splitlines()
    return line


def test_a_second_daemon_on_the_same_folder_or_socket_refuses_to_start(daemon, start_daemon, chat):
    assert f"another recentd is using the data folder {daemon.data}" in refusal(start_daemon, data=daemon.data)
    assert f"the socket {daemon.socket} is in use" in refusal(start_daemon, socket=daemon.socket)
    assert chat.append(exchange(chat)) == 2


def test_a_stale_socket_is_replaced_and_any_other_file_is_not(start_daemon):
    daemon = start_daemon()
    daemon.kill()
    assert daemon.socket.is_socket()
    with Client(daemon.start().socket) as client:
        assert client.status().pid == daemon.pid

    notes = daemon.folder / "notes"
    notes.write_text("mine")
    assert f"{notes} exists and is not a socket" in refusal(start_daemon, socket=notes)
    assert notes.read_text() == "mine"
    with socket.socket(socket.AF_UNIX) as other_program:
        other_program.bind(str(daemon.folder / "other"))
        other_program.listen()
        assert "in use by another program" in refusal(start_daemon, socket=daemon.folder / "other")


def test_a_fault_at_the_start_is_one_clear_line(start_daemon, tmp_path, llm):
    (tmp_path / "file").touch()
    assert "cannot use the data folder" in refusal(start_daemon, data=tmp_path / "file" / "data")
    assert "too long" in refusal(start_daemon, socket=tmp_path / ("s" * 120))
    assert "--llm-model" in refusal(start_daemon, llm_url=llm.url)
    assert str(llm.port) in refusal(start_daemon, metrics_port=llm.port)
    assert "no-such-group" in refusal(start_daemon, socket_group="no-such-group")


@pytest.mark.parametrize(
    ("policy", "complaint"),
    [
        ({"budget": 0}, "budget"),
        ({"budget": "many"}, "budget"),
        ({"soft": 0.9}, "soft <= urgent"),
        ({"target": 0.7}, "target < soft"),
        ({"urgent": 1.5}, "urgent"),
        ({"wait": -1}, "wait"),
        ({"wait": float("nan")}, "wait"),
        ({"max_messages": 5, "keep_messages": 5}, "keep_messages"),
        ({"summary_tokens": 30_000}, "summary_tokens"),
        ({"token_scale": 0}, "token_scale"),
        ({"preset": "poet"}, "review, companion"),
        ({"budjet": 5_000}, "did you mean 'budget'"),
    ],
)
def test_a_nonsense_policy_is_refused_and_changes_nothing(chat, policy, complaint):
    before = chat.configure(blocking=True)
    with pytest.raises(BadRequest, match=complaint):
        chat.configure(auto=False, **policy)
    assert chat.configure() == before


def test_ten_clients_appending_to_one_conversation_lose_nothing(daemon, chat):
    chat.configure(budget=BUDGET)

    def talk(_):
        with Client(daemon.socket) as own:
            batches = [exchange(chat) for _ in range(15)]
            return {own.conversation(chat.name).append(batch): batch for batch in batches}

    with ThreadPoolExecutor(10) as pool:
        acknowledged = sorted(pair for batches in pool.map(talk, range(10)) for pair in batches.items())
    assert [seq for seq, _ in acknowledged] == list(range(2, 301, 2))
    assert history(chat) == [message for _, batch in acknowledged for message in batch]
    eventually(chat.memos)


def test_recent_json_follows_the_context_and_is_valid_at_every_instant(daemon, chat):
    path = daemon.data / "conversations" / chat.name / "recent.json"
    chat.configure(budget=BUDGET)
    said = talk_past(chat, 0.3)
    eventually(lambda: path.exists() and json.loads(path.read_bytes()) == said)

    def compact_often():
        for _ in range(20):
            chat.append(exchange(chat))
            chat.compact()
            assert json.loads(path.read_bytes()) == chat.context().messages

    with ThreadPoolExecutor() as pool:
        compacting = pool.submit(compact_often)
        while not compacting.done():
            assert json.loads(path.read_bytes())
        compacting.result()

    path.unlink()
    chat.close()
    assert json.loads(path.read_bytes()) == chat.context().messages


def test_logs_hold_no_message_text_and_no_key(start_daemon, llm):
    key, secret = "sk-not-for-any-log", "confidential"
    echo = {"error": {"message": f"{key} may not send: {secret}"}}
    daemon = start_daemon(budget=BUDGET, llm_url=llm.url, llm_model="m", llm_api_key=key, log_level="debug")
    llm.script(Reply(summary=secret), Reply(text=secret), Reply("bad_key", body=echo))
    with Client(daemon.socket) as client:
        chat = client.conversation("plain")
        chat.configure(auto=False, instructions=secret)
        said = [{"role": role, "content": f"{secret} " * 100} for role in ("user", "assistant")]
        for act in (
            *[lambda: chat.turn(said * 6, query=secret, key=secret), chat.compact, lambda: chat.append(said)] * 2,
            lambda: chat.search(secret),
            lambda: chat.append({"role": secret, "content": {secret: 1}}),
            lambda: chat.configure(budget=secret),
            chat.delete,
        ):
            try:
                act()
            except RecentdError as error:
                assert key not in str(error)
        assert key not in str(client.status())
    daemon.stop()
    assert key in llm.requests[0].headers["authorization"]
    assert "job merged" in daemon.log and "job failed" in daemon.log
    assert secret not in daemon.log and key not in daemon.log


def test_a_watcher_that_does_not_read_holds_nobody_up_and_is_told_what_it_lost(client):
    chat = client.conversation("w" * 1_000)  # long, so that few events fill the socket
    chat.configure(auto=False, budget=128)
    steps = MAX_UNREAD_EVENTS + 800
    with watching(client, chat.name) as watch:
        for _ in range(steps):
            chat.append(exchange(chat, 0)[1] | {"content": "word " * 60})
        lost = next_event(watch, "lost")
        assert 0 < lost.details["count"] < steps
        chat.append(exchange(chat))
        assert next(watch).kind == "stepped"
    chat.delete()
