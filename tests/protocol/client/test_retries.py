import re
import threading

import pytest

from recentd.protocol import Client, Overloaded, RecentdError, StorageFailed, Unavailable
from recentd.protocol.client.pool import Pool
from recentd.protocol.errors import ERRORS_BY_CODE
from tests.protocol.client.peer import HangUp, error

HELLO = {"role": "user", "content": "Hello"}
DONE = {"result": {"seq": 7}}


def test_no_daemon_is_an_error_that_names_the_socket_without_any_retry(connect, peer):
    missing = peer.path.with_name("missing.sock")
    with pytest.raises(Unavailable, match=re.escape(str(missing))):
        connect(missing, retry_for=3_600).status()


def test_a_path_too_long_for_a_socket_says_so(connect):
    with pytest.raises(Unavailable, match="too long"):
        connect("/tmp/" + "x" * 200).status()


def test_the_socket_comes_from_the_environment(peer, monkeypatch):
    monkeypatch.setenv("RECENTD_SOCKET", str(peer.path))
    assert Client().conversation("c").append(HELLO) == 1


def test_an_append_is_repeated_under_one_key_and_the_next_has_another(connect, peer):
    peer.play(HangUp, error("unavailable"), DONE)
    chat = connect(peer.path).conversation("c")
    assert chat.append(HELLO) == chat.append(HELLO) == 7
    first, second, third, fourth = (request["key"] for request in peer.requests)
    assert first == second == third != fourth


@pytest.mark.parametrize("failure", [HangUp, error("unavailable")])
def test_a_request_whose_repeat_could_do_harm_is_sent_once(connect, peer, failure):
    peer.play(failure)
    chat = connect(peer.path).conversation("c")
    for risky in [lambda: chat.rewind(1), chat.delete, lambda: chat.fork("d"), lambda: chat.compact(summary="s")]:
        with pytest.raises(Unavailable):
            risky()
    assert [request["op"] for request in peer.requests] == ["rewind", "delete", "fork", "compact"]


def test_even_such_a_request_is_sent_again_if_it_never_left(connect, peer):
    chat = connect(peer.path).conversation("c")
    chat.append(HELLO)
    peer.hang_up()
    chat.rewind(0)
    assert [request["op"] for request in peer.requests] == ["append", "rewind"]


def test_retries_end_and_the_error_holds_the_key_to_try_again_with(connect, peer):
    peer.play(HangUp)
    with pytest.raises(Unavailable, match="may or may not") as raised:
        connect(peer.path, retry_for=0.05).conversation("c").append(HELLO)
    assert len(peer.requests) > 1
    assert {request["key"] for request in peer.requests} == {raised.value.details["key"]}


def test_a_failed_disk_is_reported_at_once_with_the_key(peer):
    peer.play(error("storage_failed"))
    with pytest.raises(StorageFailed) as raised:
        Client(peer.path).conversation("c").append(HELLO)
    assert [request["key"] for request in peer.requests] == [raised.value.details["key"]]


def test_each_error_code_has_its_exception_and_an_unknown_one_the_base(peer):
    client = Client(peer.path, retry_for=0)
    for code, expected in [*ERRORS_BY_CODE.items(), ("newer", RecentdError)]:
        peer.play(error(code, seq=3))
        with pytest.raises(RecentdError) as raised:
            client.call("context", conversation="c")
        assert (type(raised.value), raised.value.details) == (expected, {"seq": 3})


def test_a_refused_connection_is_reported_in_the_daemons_words(connect, peer):
    peer.play(error("overloaded") | {"id": None})
    with pytest.raises(Overloaded):
        connect(peer.path).status()


def test_another_program_on_the_socket_is_named_as_such(connect, peer):
    peer.play(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    with pytest.raises(Unavailable, match="does not speak"):
        connect(peer.path).status()


def test_a_silent_daemon_meets_the_timeout(peer):
    peer.play(None)
    with pytest.raises(Unavailable, match="timed out"):
        Client(peer.path, timeout=0.05).status()


def test_a_closed_client_refuses_calls(peer):
    with Client(peer.path) as client:
        chat = client.conversation("c")
    with pytest.raises(RuntimeError, match="closed"):
        chat.context()


def test_a_message_whose_reply_was_lost_is_stored_once(connect, peer, daemon, chat):
    def lose_the_first_reply(request):
        reply = peer.relay(daemon, request)
        if len(peer.requests) == 1:
            raise HangUp
        return reply

    peer.script = lose_the_first_reply
    assert connect(peer.path).conversation(chat.name).turn(HELLO).messages == [HELLO]
    assert len(peer.requests) == 2
    assert [entry.message for entry in chat.entries()] == [HELLO]


def test_a_turn_waits_for_a_killed_daemon_to_come_back(start_daemon, monkeypatch):
    daemon = start_daemon()
    chat = Client(daemon.socket, retry_for=120).conversation("c")
    chat.turn(HELLO)
    daemon.kill()
    restart, pause = threading.Thread(target=daemon.start), Pool.pause

    def restart_during_the_first_pause(pool, seconds):
        if restart.ident is None:
            restart.start()
        return pause(pool, seconds)

    monkeypatch.setattr(Pool, "pause", restart_during_the_first_pause)
    answer = {"role": "assistant", "content": "Hi"}
    assert chat.turn(answer).messages == [HELLO, answer]
    restart.join()
