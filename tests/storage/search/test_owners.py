"""Search over all of an owner's conversations, on the store itself."""

import random

import pytest

from recentd.storage.changes import Erase, IndexSweep
from recentd.storage.search import batches, searcher
from recentd.storage.search import index as search_index
from recentd.storage.search.corpus import Corpus
from recentd.storage.search.query import parse_query
from recentd.storage.sql.schema import owner_column
from tests.support.stored_chat import Chat, entry, result, small_talk, user
from tests.support.writes import commit


@pytest.fixture(autouse=True)
def small_spans(monkeypatch):
    monkeypatch.setattr(search_index, "SPAN_POSTINGS", 300)
    monkeypatch.setattr(batches, "BATCH_POSTINGS", 200)
    monkeypatch.setattr(batches, "MIN_BATCH_BYTES", 0)


class Owner:
    def __init__(self, store, name="ann"):
        self.store, self.name = store, name

    def chat(self, name, messages):
        chat = Chat(self.store, messages, name)
        chat.change(chat.last, owner=self.name)
        return chat

    def corpus(self, terms=()):
        return Corpus.of_owner(self.store, owner_column(self.name), terms)

    def batches(self):
        return batches.owner_batches(self.corpus())

    def index(self):
        for batch in self.batches():
            assert commit(self.store, batch)

    def hits(self, text):
        query = parse_query(text)
        corpus = self.corpus(query.terms)
        corpus.read_unindexed(query.terms)
        return searcher.search(corpus, query, {}, 1_000)

    def find(self, text):
        return [(hit.conversation, hit.seq) for hit in self.hits(text)]


def count(store, table):
    with store._database.read() as session:
        return next(iter(session.execute(f"SELECT count(*) FROM {table}")))[0]


def test_hits_and_scores_depend_on_neither_the_index_nor_other_owners(store):
    ann, bob = Owner(store), Owner(store, "bob")
    for number in range(12):
        ann.chat(f"ann-{number}", [*small_talk(number), user("a zebra" if number % 5 == 0 else "an okapi")])
    unindexed = ann.hits("zebra weather")
    assert ann.find("zebra") == [("ann-10", 11), ("ann-5", 6), ("ann-0", 1)]
    bob.chat("bob", [user("zebra")] * 20)
    Chat(store, [user("zebra")], "nobody's")
    ann.index()
    bob.index()
    assert ann.corpus().unindexed() == []
    assert ann.hits("zebra weather") == unindexed
    assert Owner(store, "stranger").hits("zebra") == []


def test_short_conversations_share_a_span(store):
    ann = Owner(store)
    for number in range(20):
        ann.chat(str(number), [user("zebra")])
    ann.index()
    assert count(store, "search_spans") == 1


def test_a_system_prompt_is_not_shared_and_replacing_it_keeps_the_index(store):
    ann = Owner(store)
    chat = ann.chat("c", [{"role": "system", "content": "zebra"}, user("okapi")])
    assert ann.find("zebra") == []
    ann.index()
    chat.change(2, replaced=(entry(1, {"role": "system", "content": "tapir"}),))
    assert (ann.find("zebra tapir okapi"), ann.corpus().unindexed()) == ([("c", 2)], [])


def test_a_long_message_is_whole_after_its_first_pieces_were_dropped(store):
    ann = Owner(store)
    words = [f"w{number}" for number in range(500)]
    doomed = ann.chat("doomed", [user("hello")])
    ann.index()
    ann.chat("long", [result(" ".join(words))])
    first, second, _ = ann.batches()
    assert commit(store, first)
    commit(store, Erase(doomed.head))
    assert not commit(store, second)
    ann.index()
    assert ann.corpus().unindexed() == []
    assert all(ann.find(word) == [("long", 1)] for word in words[::25])


def test_a_batch_read_before_a_rewind_is_refused(store):
    ann = Owner(store)
    chat = ann.chat("c", [user("zebra")])
    [stale] = ann.batches()
    chat.change(1, truncate=0, entries=[entry(1, user("okapi"))])
    assert not commit(store, stale)


@pytest.mark.parametrize("seed", range(2))
def test_the_index_follows_every_change_and_ends_with_the_conversations(store, seed):
    rng, words = random.Random(seed), ["zebra", "okapi", "tapir"]
    owners = [Owner(store), Owner(store, "bob")]
    chats = {}  # name: the chat, what it says, and its owner
    for step in range(50):
        name = rng.choice("abcde")
        if name not in chats:
            chats[name] = owners[0].chat(name, [user("zebra")]), ["zebra"], owners[0]
        chat, said, _ = chats[name]
        match rng.choice(["append", "append", "append", "rewind", "edit", "move", "delete"]):
            case "append":
                said += rng.choices(words, k=rng.choice([1, 30]))
                chat.append(map(user, said[chat.last :]))
            case "rewind":
                del said[rng.randint(1, len(said)) :]
                chat.change(len(said), truncate=len(said))
            case "edit":
                said[(at := rng.randrange(len(said)))] = rng.choice(words)
                chat.change(chat.last, replaced=(entry(at + 1, user(said[at])),))
            case "move":
                chats[name] = chat, said, rng.choice(owners)
                chat.change(chat.last, owner=chats[name][2].name)
            case "delete":
                commit(store, Erase(chats.pop(name)[0].head))
        word = rng.choice(words)
        for owner in owners:
            if step % 3:
                owner.index()
            owned = [(name, said) for name, (_, said, holder) in chats.items() if holder is owner]
            expected = [(name, seq) for name, said in owned for seq, text in enumerate(said, 1) if text == word]
            assert sorted(owner.find(word)) == sorted(expected)
    for chat, *_ in chats.values():
        commit(store, Erase(chat.head))
    assert count(store, "search_spans") == count(store, "search_runs") == 0
    while store.index_needs_sweep():
        commit(store, IndexSweep())
    assert count(store, "search_postings" if store.shared else "search_keys") == 0


def test_two_daemons_do_not_index_the_same_messages(store):
    ann = Owner(store)
    ann.chat("one", [*small_talk(40), user("zebra")])
    ours, theirs = list(ann.batches()), list(ann.batches())
    for one, other in zip(ours, theirs, strict=True):
        assert (commit(store, one), commit(store, other)) == (True, False)
    assert (ann.corpus().unindexed(), ann.find("zebra")) == ([], [("one", 41)])
