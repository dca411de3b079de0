"""Search on the store itself, where a test decides how much is indexed."""

import json
import random

import pytest

from recentd.storage.changes import Erase, IndexSweep
from recentd.storage.search import batches, searcher
from recentd.storage.search import index as search_index
from tests.support.stored_chat import Chat, assistant, call, entry, result, small_talk, user
from tests.support.writes import commit


@pytest.fixture(autouse=True)
def small_spans(monkeypatch):
    monkeypatch.setattr(search_index, "SPAN_POSTINGS", 1_000)


def postings_left(store):
    with store._database.read() as session:
        table = "search_postings" if session.postgres else "search_keys"
        return next(iter(session.execute(f"SELECT count(*) FROM {table}")))[0]


FINDABLE = [
    (user("We adopted two puppies"), ["adoption", "PUPPY"]),
    (user("She bought a kayak"), ["buying"]),
    (user("Un café à Zürich"), ["cafe", "ZURICH", "cafe\u0301"]),
    (user("我下周要去北京看望我的猫"), ["北京", "猫", "他什么时候去北京？"]),
    (user("東京でカメラを買いました"), ["カメラ", "東京", "ｶﾒﾗ"]),
    (user("서울에서 만나요"), ["서울"]),
    (user("मुझे किताब चाहिए"), ["किताब"]),
    (user("Привет из Москвы 🎉"), ["москвы", "🎉"]),
    (user("To be or not to be"), ["to be or not"]),
    (user("订单号是ZX81QP请查收"), ["zx81qp"]),
    (call(path="src/billing/invoice_writer.py"), ["src/billing/invoice_writer.py", "invoice_writer.py", "invoices"]),
    (call(script="first\nparseLedgerRows()"), ["parseLedgerRows", "ledger rows"]),
    (result(json.dumps({"city": "广州"})), ["广州"]),
    (user([{"type": "tool_result", "tool_use_id": "t", "content": "segfault"}]), ["segfault"]),
    (user("hello", name="gardener"), ["Gardener's"]),
]


def test_words_identifiers_and_scripts_are_found_with_and_without_an_index(store):
    chat = Chat(store, [message for message, _ in FINDABLE] + small_talk(200))
    queries = [(query, seq) for seq, (_, queries) in enumerate(FINDABLE, 1) for query in queries]
    unindexed = [chat.hits(query) for query, _ in queries]
    assert [(query, hits and hits[0].seq) for (query, _), hits in zip(queries, unindexed, strict=True)] == queries
    assert chat.index().indexed > 200
    assert [chat.hits(query) for query, _ in queries] == unindexed


def test_a_query_is_never_syntax(store):
    chat = Chat(store, [user("the zebra"), *small_talk(200)]).index()
    for query in [
        '"zebra',
        "NOT zebra",
        "zebra AND (",
        "keys:zebra*",
        "NEAR(zebra",
        "zebra'; --",
        "\0 zebra",
        "-zebra",
    ]:
        assert chat.find(query) == [1], query
    for query in ["", " ", "*", '""', "zeb*", "x" * 100_000]:
        assert chat.find(query) == [], query


def test_a_whole_identifier_outranks_its_parts(store):
    chat = Chat(store, [result("user_41_ab " + "filler " * 300), user("user 41 ab"), user("user_41_cd")])
    assert chat.find("user_41_ab")[0] == 1


def test_a_named_date_or_speaker_picks_among_equals(store):
    chat = Chat(store, [user("hello")])
    chat.add([
        entry(2, user("I went hiking", name="guide"), "2025-05-08T10:00:00Z"),
        entry(3, user("I went hiking", name="guest"), "2025-05-20T10:00:00Z"),
        entry(4, user("I went hiking", name="guest"), "2026-06-08T10:00:00Z"),
    ])  # fmt: skip
    assert chat.find("hiking") == [4, 3, 2]
    for query in ["the guide hiking", "hiking on 8 May", "hiking May 8th, 2025", "hiking 2025-05-08", "hiking 5月8日"]:
        assert chat.find(query)[0] == 2, query
    assert chat.find("hiking in 2025")[0] == 3


def test_other_conversations_change_neither_hits_nor_scores(store):
    chat = Chat(store, [user("one zebra"), *small_talk(200)]).index()
    alone = chat.hits("zebra okapi")
    Chat(store, [user("zebra okapi")] * 300, "other").index()
    assert chat.hits("zebra okapi") == alone
    assert len(alone) == 1


def test_a_word_deep_in_a_long_message_is_found_and_shown(store):
    lines = [f"line {number} passed" for number in range(20_000)]
    lines[13_000] = "the quarantine failed"
    chat = Chat(store, [user("hi"), result("\n".join(lines)), *small_talk(6)])
    unindexed = chat.hits("quarantined")
    [hit] = chat.index().hits("quarantined")
    assert [hit] == unindexed
    assert "the quarantine failed" in hit.text
    assert len(hit.text) <= searcher.MAX_HIT_CHARS + 2


def test_a_half_indexed_message_is_found_and_can_be_rewound(store):
    chat = Chat(store, [user("hi"), result("zebra " + "filler " * 20_000 + "okapi")])
    assert commit(store, next(chat.batches()))
    assert chat.find("zebra") == chat.find("okapi") == [2]
    chat.change(1, truncate=1)
    chat.append(small_talk(200))
    assert chat.index().find("zebra") == []


def test_a_batch_read_before_a_rewind_or_committed_twice_is_refused(store):
    chat = Chat(store, [user("zebra")] * 200)
    stale = next(chat.batches())
    chat.change(0, truncate=0)
    chat.append(small_talk(200))
    fresh = next(chat.batches())
    assert store.commit([stale, fresh, fresh]) == [False, True, False]
    assert chat.find("zebra") == []


def test_a_new_system_prompt_or_a_regenerated_reply_keeps_the_index(store):
    chat = Chat(store, [{"role": "system", "content": "zebra"}, *small_talk(200)]).index()
    indexed = chat.indexed
    chat.change(chat.last, replaced=(entry(1, {"role": "system", "content": "okapi"}),))
    chat.change(chat.last - 1, truncate=chat.last - 1)
    assert (chat.find("zebra"), chat.find("okapi")) == ([], [1])
    assert chat.indexed == indexed > 0


@pytest.mark.parametrize("seed", range(3))
def test_the_index_follows_appends_rewinds_edits_and_sweeps(store, seed):
    rng = random.Random(seed)
    words = ["zebra", "okapi", "tapir", "lemur"]
    said = ["zebra"]
    chat = Chat(store, [user("zebra")])
    for _ in range(30):
        match rng.choice(["append", "append", "rewind", "edit", "sweep"]):
            case "append":
                said += rng.choices(words, k=rng.choice([3, 90, 200]))
                chat.append(map(user, said[chat.last :]))
            case "rewind":
                del said[rng.randint(max(1, len(said) - 150), len(said)) :]
                chat.change(len(said), truncate=len(said))
            case "edit":
                said[(at := rng.randrange(len(said)))] = rng.choice(words)
                chat.change(chat.last, replaced=(entry(at + 1, user(said[at])),))
            case "sweep":
                commit(store, IndexSweep())
        if rng.random() < 0.7:
            chat.index()
        word = rng.choice(words)
        expected = [seq for seq, text in enumerate(said, 1) if text == word]
        assert [hit.seq for hit in chat.hits(word, 50)] == expected[::-1][:50]


def test_sweeping_removes_a_deleted_index_and_no_other(store):
    kept = Chat(store, [user("zebra"), *small_talk(200)], "kept").index()
    alone = postings_left(store)
    doomed = Chat(store, small_talk(900), "doomed").index()
    assert postings_left(store) > alone
    commit(store, Erase(doomed.head))
    while store.index_needs_sweep():
        commit(store, IndexSweep())
    assert postings_left(store) == alone
    assert kept.find("zebra") == [1]


def test_recall_brings_the_answer_that_follows_a_match(store):
    exchange = [user("What is your parrot called?"), assistant("Biscuit.")]
    chat = Chat(store, small_talk(100) + exchange + small_talk(100) + exchange).index()
    assert chat.recall("name of the parrot", before=200, max_tokens=100)[:2] == [101, 102]
    assert max(chat.recall("parrot", before=102, max_tokens=1_000)) == 101
    assert chat.recall("okapi", before=200, max_tokens=100) == []


def test_text_with_very_many_terms_is_indexed_in_small_batches(store):
    draw = random.Random(1)
    texts = ["".join(map(chr, draw.choices(range(0x4E00, 0x9FFF), k=size))) for size in (3_000, 3_000, 15_000)]
    chat = Chat(store, [*map(user, texts), *small_talk(100)])
    for batch in batches.index_batches(store, chat.head.id, chat.last):
        assert sum(len(terms) for _, terms in batch.rows) <= batches.BATCH_POSTINGS
        assert commit(store, batch)
    assert chat.indexed >= 3
    for seq, text in enumerate(texts, 1):
        assert [chat.hits(text[at : at + 2])[0].seq for at in range(0, len(text), 1_000)] == [seq] * (
            len(text) // 1_000
        )


def test_a_quotation_finds_its_message(store):
    said = [
        user("Thanks, Robin! The kiln was fired on Sunday.", name="Sam"),
        assistant("Thanks! On Sunday I fired the kiln, which was fun.", name="Robin"),
        user("Is it?", name="Sam"),
        assistant("It is.", name="Robin"),
        user("You wrote: the kiln was fired on Sunday. Was it really, or did you only plan to?", name="Sam"),
    ]
    chat = Chat(store, said + small_talk(200)).index()
    assert [chat.find(message["content"])[0] for message in said] == [1, 2, 3, 4, 5]
    assert chat.find('"the kiln was\nFIRED on Sunday"')[:2] == [1, 5]
    assert chat.recall("Thanks, Robin! The kiln was fired", before=100, max_tokens=100)[0] == 1
