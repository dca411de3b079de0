"""Writes a data folder and a PostgreSQL dump that use every table, and records what each holds.

Run `python -m tests.formats.sample` when a format is released. Never rewrite an earlier version's folder.
"""

import gzip
import hashlib
import json
import re
from pathlib import Path

import msgspec

from recentd.protocol import Client
from recentd.scripts.cli import demo_conversation
from recentd.scripts.testing.process import DaemonProcess
from recentd.storage.sql.migrations import VERSION
from tests.support.postgres import Postgres

KEYED = {"role": "user", "content": "发票号码是 INV-2207，请勿删除。", "unknown": {"kept": [1, 2.5, None]}}
QUERY = "gateway timeout"
_LONG_STRING = re.compile(rb'"[^"]{100000,}"')


def contents(client):
    """All that a user can read back, as plain data."""
    found = {}
    for name in client.list():
        chat = client.conversation(name)
        status = chat.status()
        found[name] = {
            "history": list(chat.entries()),
            "displaced": list(chat.entries(displaced=True)),
            "memos": chat.memos(),
            "jobs": chat.jobs(),
            "choices": status.choices,
            "pins": status.pins,
            "ledger": status.ledger,
            "context": chat.context().messages,
            "matches": sorted(hit.seq for hit in chat.search(QUERY, limit=50)),
        }
    return json.loads(_LONG_STRING.sub(_hashed, msgspec.json.encode(found)))


def _hashed(match):
    return b'"sha256:%s"' % hashlib.sha256(match[0]).hexdigest().encode()


def _fill(client):
    incident = client.conversation("incident")
    incident.configure(budget=1_600, auto=False, instructions="Keep every charge id.")
    messages = demo_conversation.conversation()
    for part in messages[:30], messages[30:], messages[1:]:  # long enough to be indexed
        incident.append(part)
        incident.compact()
    incident.pin(next(seq for seq, message in enumerate(messages, 1) if message["content"] == demo_conversation.RULE))
    incident.fork("incident-fork", seq=32)

    client.conversation("Team/账单").append(KEYED, key="first", times=["2026-05-01T09:30:00+02:00"])

    thinking = {"type": "thinking", "thinking": "The stock list will say.", "signature": "c2lnbmVk"}
    call = {"type": "tool_use", "id": "toolu_1", "name": "stock", "input": {"part": "A-113"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "A-113: four left. " * 400}
    tool_turn = [
        {"role": "user", "content": "Is part A-113 in stock?"},
        {"role": "assistant", "content": [thinking, call]},
        {"role": "user", "content": [result]},
    ]
    edited = client.conversation("edited")
    edited.configure(budget=1_000, auto=False)
    edited.sync([{"role": "user", "content": "Is part A-112 in stock?"}])
    edited.sync(tool_turn)

    owned = client.conversation("owned")
    owned.configure(budget=1_000, auto=False, owner="ann")
    owned.append([{"role": "user", "content": "My passport is X1234567."}, {"role": "assistant", "content": "Noted."}])
    owned.system({"role": "system", "content": "Be brief."})
    owned.redact("X1234567")
    owned.append({"role": "user", "content": "A line of a log so long that it is stored in pieces. " * 10_000})


def _record(path, **options):
    with DaemonProcess(**options) as daemon, Client(daemon.socket) as client:
        _fill(client)
        expected = json.dumps(contents(client), ensure_ascii=False, separators=(",", ":"))
        daemon.stop()
    path.write_text(expected + "\n", encoding="utf-8")


def main():
    folder = Path(__file__).with_name(f"v{VERSION}")
    folder.mkdir()
    _record(folder / "contents.json", data=folder / "data")
    with Postgres() as server:
        url = server.new_database()
        _record(folder / "postgres.json", store=url)
        (folder / "postgres.sql.gz").write_bytes(gzip.compress(server.dump(url).encode()))


if __name__ == "__main__":
    main()
