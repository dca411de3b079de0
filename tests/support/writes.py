"""Short ways to make writes."""

import msgspec

from recentd.protocol.replies import JobRecord
from recentd.storage.changes import Change
from recentd.storage.records import Entry, Head, Settings

TIME = "2027-01-02T03:04:05+00:00"
ALL = 1 << 40


def entry(seq, text=None):
    return Entry(seq, TIME, seq + 3, msgspec.msgpack.encode({"role": "user", "content": text or f"message {seq}"}))


def entries(first, last):
    return [entry(seq) for seq in range(first, last + 1)]


def change(head, last, **fields):
    return Change(**{"head": head, "time": 100.0, "last": last, "backlog": False} | fields)


def commit(store, write):
    [result] = store.commit([write])
    return result


def create(store, name="c", count=3, **fields):
    fields = {"entries": entries(1, count), "settings": Settings(generation=1)} | fields
    return commit(store, change(Head(name), count, **fields))


def history(store, head):
    return store.entries(head.id, 1, ALL, max_bytes=ALL)


def job(number, outcome="running"):
    return JobRecord(number, "auto", (1, 2), TIME, outcome)
