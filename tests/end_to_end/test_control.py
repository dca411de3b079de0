"""Redaction and owners on real daemons and both stores."""

from recentd.protocol import Client
from tests.support.daemon_data import dialogue, recent_json, say, traces

CARD = "4000 0566 5566 5556"


def test_a_redacted_text_is_in_no_file_and_owners_are_listed(start_daemon, url):
    daemon = start_daemon(budget=800, store=url)
    with Client(daemon.socket) as client:
        chat, history = client.conversation("desk-1"), []
        chat.configure(owner="ann")
        for number in range(20):
            history += [say(f"Charge {CARD} for order {number}."), *dialogue(4)[1:]]
            chat.sync(history)
        chat.sync([*history, say(f"No, {CARD}!")])
        chat.sync(history)
        chat.compact()
        assert chat.search(CARD) and traces(daemon, CARD)

        assert chat.redact(CARD) == 21
        assert traces(daemon, CARD) == [] and "[redacted]" in str(recent_json(daemon, "desk-1"))
        assert chat.sync(history).seq == len(history) and traces(daemon, CARD) == []
        assert CARD not in str([chat.context(at=seq).messages for seq in range(4, len(history), 4)])
        assert chat.search("0566") == []

        chat.fork("desk-2")
        client.conversation("desk-3").configure(owner="bo")
        assert client.list(owner="ann") == ["desk-1", "desk-2"]
        client.conversation("desk-2").configure(owner=None)
        chat.delete()
        assert (client.list(owner="ann"), client.list("desk", owner="bo")) == ([], ["desk-3"])
