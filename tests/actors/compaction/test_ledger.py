import base64
import json
import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recentd.actors.compaction.identifiers import find_identifiers
from recentd.actors.compaction.ledger import ledger_text, rewind_ledger, update_ledger
from recentd.actors.compaction.tokens import count
from recentd.storage.records import Entry
from tests.support.stored_chat import TIME, assistant, call, entry, numbered, result, small_talk, user


def names(ledger):
    return [line.text for line in ledger]


@pytest.mark.parametrize(
    "identifier",
    [
        "src/app/main.py", "/etc/nginx/sites-enabled/default", "~/.config/app/settings.toml", "../../lib/util.ts",
        ".github/workflows/ci.yml", r"C:\Users\me\notes.txt", "docs/résumé.pdf", "/srv/文档/报告.pdf", "README.md",
        "https://example.com/a/b?x=1&y=2#top", "ops@example.com", "ZX81QP", "order_88213", "PROJ-1432", "#4821",
        "3f2a9c1e-77b0-4c55-9d1e-0a1b2c3d4e5f", "9fceb02", "10.0.3.17", "v2.14.1", "2026-11-03", "MAX_RETRIES",
        "parseConfigFile", "--dry-run",
    ],
)  # fmt: skip
@pytest.mark.parametrize("sentence", ["Look at {}.", "(see `{}`), please", '"{}": yes', "请看{}，谢谢"])
def test_an_identifier_is_found_whole_and_exact(identifier, sentence):
    assert list(find_identifiers(sentence.format(identifier))) == [identifier]


def test_prose_holds_no_identifiers():
    prose = "Well... I'm sure it's a well-known fact, e.g. that 3 of the 120 cost $4.50 and/or 20% more on the 21st."
    assert find_identifiers(prose) == {}


def test_pieces_of_expressions_are_no_identifiers():
    assert find_identifiers("size = mask+1; match('[a-zA-Z0-9_]', s); f(n-1) /100") == {}


def test_a_closing_tag_is_no_path():
    assert list(find_identifiers("<section><a href='/help/start.html'>Help</a></section>")) == ["/help/start.html"]


def test_json_is_read_without_its_escapes_and_field_names():
    listing = json.dumps({"payment_methods": {"card_7781": {"file_name": "notes\nsrc/é.py"}}})
    assert set(names(update_ledger((), numbered([result(listing)]), 100))) == {"card_7781", "src/é.py"}


def test_a_path_with_spaces_that_a_call_used_stays_whole():
    ledger = update_ledger((), numbered([call(path="/home/me/Tax Returns/final draft.pdf")]), 100)
    assert '"/home/me/Tax Returns/final draft.pdf"' in names(ledger)


def test_what_a_call_used_comes_before_what_a_result_listed_later():
    leaving = numbered([call(path="src/used.py"), result("src/listed.py")])
    assert names(update_ledger((), leaving, 100)) == ["src/used.py", "src/listed.py"]


def test_recent_identifiers_push_out_old_ones():
    ledger = ()
    for seq in range(1, 200):
        ledger = update_ledger(ledger, [entry(seq, call(order=f"ORD{seq:04}"))], 40)
    assert names(ledger)[:2] == ["ORD0199", "ORD0198"]
    assert "ORD0001" not in names(ledger)


def test_a_long_listing_does_not_push_out_a_lone_id():
    listing = " ".join(f"FL{number:03}" for number in range(200))
    assert "acct_5521" in names(update_ledger((), numbered([result("acct_5521"), result(listing)]), 40))


def test_an_identifier_outlasts_any_amount_of_talk():
    ledger = update_ledger((), numbered([user("My booking is QX7P2M.")]), 50)
    for step in range(50):
        ledger = update_ledger(ledger, numbered(small_talk(10), 2 + 10 * step), 50)
    assert ledger_text(ledger) == "QX7P2M"


def test_entries_may_come_twice_and_in_any_order():
    leaving = numbered([user("see a/one.py"), call(path="b/two.py"), result("a/one.py c/three.py")])
    once = update_ledger((), leaving, 100)
    assert update_ledger(update_ledger((), leaving[::-1], 100), leaving[:2], 100) == once


def test_a_rewind_forgets_only_what_came_later():
    ledger = update_ledger((), numbered([user("AB1234"), assistant("CD5678"), user("AB1234")]), 100)
    assert [(line.text, line.last) for line in rewind_ledger(ledger, 1)] == [("AB1234", 1)]


@pytest.mark.parametrize(
    "filler", [base64.b64encode(random.Random(1).randbytes(300)).decode(), "a/", "a.", "-", " ", "_", "1:", "a@", "["]
)
def test_a_huge_message_gives_the_identifiers_at_its_ends(filler):
    text = f"first/path.py {filler * (2_000_000 // len(filler))} last/path.py"
    huge = Entry(1, TIME, 0, msgspec.msgpack.encode(user(text)))
    assert {"first/path.py", "last/path.py"} <= set(names(update_ledger((), [huge], 100)))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.text("ab1/._-#@é文 \n"), max_size=6), st.integers(0, 40))
def test_the_ledger_fits_and_invents_nothing(texts, max_tokens):
    ledger = update_ledger((), numbered(map(user, texts)), max_tokens)
    assert count(ledger_text(ledger)) <= max_tokens
    assert all(line.text in texts[line.first - 1] for line in ledger)
