from contextlib import asynccontextmanager

import pytest
import trio

from recentd.actors.llm.errors import EndpointFault, InputFault
from recentd.actors.runtime.events import Monitor
from recentd.actors.search.embedder import BATCH_TEXTS, QUERY_SECONDS, Embedder
from recentd.actors.search.indexer import Indexer
from recentd.storage.changes import Erase
from tests.support.embeddings import meaning
from tests.support.stored_chat import Chat, entry, small_talk, user
from tests.support.writes import commit


class Model:
    def __init__(self, model="tiny", padding=0):
        self.model, self.padding = model, padding
        self.requests, self.seconds, self.down = [], 0.0, False

    @property
    def texts(self):
        return [text for request in self.requests for text in request]

    async def embed(self, texts):
        self.requests.append(texts)
        await trio.sleep(self.seconds)
        if self.down:
            raise EndpointFault("down")
        if any("poison" in text for text in texts):
            raise InputFault("refused")
        return [bytes(map(int, meaning(text))) + bytes(self.padding) for text in texts]


@asynccontextmanager
async def running(store, writer, model):
    indexer = Indexer(store, writer, Embedder(model, store, writer, Monitor()))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(indexer.run)
        await trio.sleep(2)
        yield indexer
        nursery.cancel_scope.cancel()


async def find(indexer, chat, query):
    return [hit.seq for hit in await indexer.search(chat.head, chat.last, query, 10)]


def embedded(store, chat, model="tiny 3"):
    return sum(len(block.body) for block in store.vectors(model, [(chat.head.id, 1, 1_000)])) // int(model.split()[1])


async def test_messages_are_embedded_once_in_batches_and_again_for_another_model(store, writer, autojump_clock):
    chat = Chat(store, [*(user(f"remark {number}") for number in range(70)), user("I took up kickboxing")])
    for model, new in (Model(), 71), (Model(), 0), (Model("other"), 71), (Model("other", padding=1), 71):
        async with running(store, writer, model) as indexer:
            assert len(model.texts) == 1 + new  # the first only asks for the width
            assert len(model.requests) == 1 + -(-new // BATCH_TEXTS)
            assert await find(indexer, chat, "martial arts") == [71]
    assert embedded(store, chat) == embedded(store, chat, "other 3") == 0


async def test_vectors_go_with_their_messages(store, writer, autojump_clock):
    prompt = {"role": "system", "content": "Be brief."}
    chat = Chat(store, [prompt, user("my parrot"), user("tea"), user("kickboxing"), user("more tea")])
    async with running(store, writer, Model()) as indexer:
        chat.change(5, replaced=(entry(1, prompt),))
        assert embedded(store, chat) == 4
        chat.change(4, truncate=3, entries=[entry(4, user("coffee"))])
        assert (await find(indexer, chat, "martial"), await find(indexer, chat, "pet")) == ([], [2])
        chat.change(4, replaced=(entry(2, user("kickboxing")),))
        assert await find(indexer, chat, "pet") == []
        await trio.sleep(2)
        assert await find(indexer, chat, "martial") == [2]
        commit(store, Erase(chat.head))
        assert embedded(store, chat) == 0


async def test_a_batch_in_flight_does_not_bring_back_what_was_rewound(store, writer, autojump_clock):
    model = Model()
    async with running(store, writer, model) as indexer:
        model.seconds = 10
        chat = Chat(store, [user("kickboxing")])
        indexer.note(chat.head, chat.last)
        await trio.sleep(5)
        chat.change(1, truncate=0, entries=[entry(1, user("my parrot"))])
        model.seconds = 0
        await trio.sleep(10)
        assert (await find(indexer, chat, "martial"), await find(indexer, chat, "pet")) == ([], [1])


async def test_a_query_waits_briefly_and_then_goes_by_words(store, writer, autojump_clock):
    chat, model = Chat(store, [user("kickboxing"), user("fine arts")]), Model()
    async with running(store, writer, model) as indexer:
        model.seconds, start = 30, trio.current_time()
        assert await find(indexer, chat, "martial arts") == await find(indexer, chat, "martial arts") == [2]
        assert trio.current_time() - start == pytest.approx(QUERY_SECONDS)  # the second did not wait


async def test_an_outage_is_probed_rarely_and_made_up_for(store, writer, autojump_clock):
    chat, model = Chat(store, small_talk(10)), Model()
    model.down = True
    async with running(store, writer, model):
        await trio.sleep(120)
        assert len(model.requests) < 10
        model.down = False
        await trio.sleep(61)
        assert embedded(store, chat) == 10


async def test_a_refused_text_holds_up_no_other(store, writer, autojump_clock):
    chat = Chat(store, [user("tea"), user("poison"), user(""), user("my parrot " + "so " * 300 + "poison")])
    async with running(store, writer, Model()) as indexer:
        assert await find(indexer, chat, "pet") == [4]


async def test_secrets_names_and_system_prompts_are_not_sent(store, writer, autojump_clock):
    card, key = "4111 1111 1111 1111", "sk-" + "a1B2c3D4" * 5
    said = [{"role": "system", "content": "Be brief."}, user(f"Pay by {card}, with {key}", name="Sam")]
    chat, model = Chat(store, [*said, user("Sam's parrot", name="Robin")]), Model()
    async with running(store, writer, model) as indexer:
        await find(indexer, chat, f"Did Robin use {card}?")
    sent = " ".join(model.texts)
    assert [word for word in ("Pay", "use", "4111", key, "Sam", "Robin", "brief") if word in sent] == ["Pay", "use"]
