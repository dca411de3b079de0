"""Short ways to make messages, and a conversation straight on a store."""

import msgspec

from recentd.actors.compaction.tokens import count_message
from recentd.protocol.messages import read
from recentd.storage.records import Entry, Head
from recentd.storage.search import batches, searcher
from recentd.storage.search.corpus import Corpus
from recentd.storage.search.query import parse_query
from recentd.storage.search.records import Member
from tests.support.shapes import alternating, assistant
from tests.support.shapes import user as user
from tests.support.writes import change, commit

TIME = "2026-03-04T05:06:07Z"


def call(id="call_1", **arguments):
    function = {"name": "run", "arguments": msgspec.json.encode(arguments).decode()}
    return assistant(None, tool_calls=[{"id": id, "type": "function", "function": function}])


def result(text, id="call_1"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def entry(seq, message, time=TIME):
    return Entry(seq, time, count_message(read(message)), msgspec.msgpack.encode(message))


def numbered(messages, first=1):
    return [entry(seq, message) for seq, message in enumerate(messages, first)]


def small_talk(count):
    """Alternating messages that hold no identifier."""
    topics = ["weather", "traffic", "lunch", "football", "gardening"]
    return alternating(
        f"Some more remarks on the {topics[at % 5]}, which is much as it was yesterday." for at in range(count)
    )


class Chat:
    def __init__(self, store, messages=(), name="c"):
        self.store, self.head, self.last = store, Head(name), 0
        self.add(numbered(messages))

    def add(self, entries):
        self.change(self.last + len(entries), entries=entries)

    def append(self, messages):
        self.add(numbered(messages, self.last + 1))

    def change(self, last, **fields):
        self.head, self.last = commit(self.store, change(self.head, last, **fields)), last

    def batches(self):
        return batches.index_batches(self.store, self.head.id, self.last)

    def index(self):
        for batch in self.batches():
            assert commit(self.store, batch)
        return self

    @property
    def indexed(self):
        return self.store.indexed(self.head.id, ()).last

    def prepared(self, text):
        query = parse_query(text)
        corpus = Corpus.of_conversation(self.store, Member(self.head.id, self.head.name, self.last), query.terms)
        corpus.read_unindexed(query.terms)
        return corpus, query, {}

    def hits(self, query, limit=10):
        return searcher.search(*self.prepared(query), limit)

    def find(self, query):
        return [hit.seq for hit in self.hits(query)]

    def recall(self, query, before, max_tokens):
        found = searcher.recall(*self.prepared(query), self.head.id, before, max_tokens, str)
        return [each.entry.seq for each in found]
