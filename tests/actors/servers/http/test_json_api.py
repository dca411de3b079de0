import pytest

from tests.actors.servers.http.support import ADMIN
from tests.support.daemon_data import dialogue
from tests.support.live_chats import history


def call(app, op, **fields):
    return app.post(f"/recentd/{op}", json=fields, headers=ADMIN)


def test_it_serves_the_same_conversations_as_the_socket(app, client, name):
    messages = [*dialogue(2), {"role": "user", "content": "é 北 \0", "extra": {"n": [1.5, None, 2**63]}}]
    reply = call(app, "turn", conversation=name, messages=messages, id="a").json()
    assert (reply["id"], reply["result"]["messages"], reply["result"]["seq"]) == ("a", messages, 3)
    assert history(client.conversation(name)) == messages
    assert [
        entry["message"] for entry in call(app, "history", conversation=name).json()["result"]["entries"]
    ] == messages
    assert app.post("/recentd/status", headers=ADMIN).json()["result"]["counters"]["gateway_skipped"] >= 0


def test_errors_have_the_sockets_codes_and_a_status(app, name):
    call(app, "append", conversation=name, messages=dialogue(1))
    replies = [
        call(app, "pin", conversation=name, seq=9),
        call(app, "append", conversation=name, messages=dialogue(1), last=0),
    ]
    assert [(each.status_code, each.json()["error"]["code"]) for each in replies] == [
        (404, "not_found"),
        (409, "conflict"),
    ]


@pytest.mark.parametrize(
    ("op", "content", "status"),
    [
        ("nothing", b"{}", 400),
        ("watch", b"{}", 400),
        ("list", b"[]", 400),
        ("list", b"{", 400),
        ("list", b'{"limt": 1}', 400),
        ("list", b'{"after": "\xff"}', 400),
        ("list", b'{"limit": 99999999999999999999999}', 400),
        ("list?limit=1", b"{}", 400),
        ("context", b'{"op": "delete", "conversation": "a"}', 400),
        ("list", b'{"after": ' + b"[" * 5_000 + b"]" * 5_000 + b"}", 413),
        ("list", b'{"after": [' + b"0," * 2_000_001 + b"0]}", 413),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_bad_input_is_refused(app, op, content, status):
    reply = app.post(f"/recentd/{op}", content=content, headers=ADMIN)
    assert (reply.status_code, reply.json()["error"]["code"]) == (
        status,
        "too_large" if status == 413 else "bad_request",
    )


def test_it_needs_the_token_and_post_but_healthz_needs_neither(app, provider):
    assert app.post("/recentd/list").status_code == 401
    assert app.get("/recentd/list", headers=ADMIN).status_code == 405
    assert app.post("/recentd/list", headers=ADMIN | {"origin": "https://page.example"}).status_code == 403
    assert (app.get("/healthz").json(), app.head("/healthz").status_code) == ({"status": "ok"}, 200)
    assert provider.other_requests == []
