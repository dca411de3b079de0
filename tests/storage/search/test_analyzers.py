"""An index is read only by the analyzer that built it."""

import pytest

from recentd.storage.search import terms as search_terms
from tests.support.stored_chat import Chat, small_talk, user


@pytest.fixture
def use_stemmer(monkeypatch):
    """Each of these stemmers makes terms that no other does."""

    def use(name):
        monkeypatch.setattr(search_terms, "ANALYZER", name)
        monkeypatch.setattr(search_terms, "_stem", lambda word: name + word.casefold())
        monkeypatch.setattr(search_terms, "_terms_of", search_terms.chunk_terms)

    return use


def analyzers(store):
    with store._database.read() as session:
        return {name for (name,) in session.execute("SELECT analyzer FROM search_spans")}


@pytest.fixture
def chat(store):
    return Chat(store, [user("university"), *small_talk(200)])


def test_another_stemmer_finds_everything_and_builds_the_index_again(store, chat, use_stemmer):
    for name in "abc":
        use_stemmer(name)
        assert (chat.indexed, chat.find("university")) == (0, [1])
        assert (chat.index().indexed, chat.find("university")) == (197, [1])
    assert analyzers(store) == ({"b", "c"} if store.shared else {"c"})
    assert store.index_needs_sweep()


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_two_stemmers_share_a_store_without_undoing_each_others_work(chat, use_stemmer):
    for name in "ab":
        use_stemmer(name)
        chat.index()
    for name in "ab":
        use_stemmer(name)
        assert (list(chat.batches()), chat.find("university")) == ([], [1])
    chat.change(0, truncate=0)
    chat.append([*small_talk(200), user("university")])
    for name in "ab":
        use_stemmer(name)
        assert chat.index().find("university") == [201]
