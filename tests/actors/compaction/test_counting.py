import base64
import contextlib
import gzip
import hashlib
import itertools
import json
import random
from importlib import resources

import pytest
import tiktoken
from hypothesis import given, settings
from hypothesis import strategies as st
from tiktoken_ext import openai_public

from recentd.actors.compaction import tokens
from recentd.protocol import BadRequest
from recentd.protocol.messages import read
from recentd.protocol.messages.reading import STRUCTURE
from recentd.scripts.testing.validator import Validator
from tests.support.media import pdf, png
from tests.support.shapes import SHAPES, Anthropic, Chat, assistant, dialogue, prose, system, user

TRICKY = [
    "a",
    "B",
    "'s",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    ",",
    '"',
    "/",
    ".",
    "1",
    "234",
    "中",
    "，",
    "。",
    "é",
    "\u0301",
    "🙂",
]
texts = st.lists(st.sampled_from(TRICKY), max_size=200).map("".join)
seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def reference():
    """`o200k_base` as tiktoken defines it, given the shipped table in place of a download."""

    def load(url, expected_hash):
        table = gzip.decompress((resources.files(tokens.__package__) / "vocab/o200k_base.tiktoken.gz").read_bytes())
        assert hashlib.sha256(table).hexdigest() == expected_hash
        return {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, table.splitlines())}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(openai_public, "load_tiktoken_bpe", load)
        return tiktoken.Encoding(**openai_public.o200k_base())


def test_the_shipped_table_and_pattern_are_tiktokens_own(reference):
    ungrouped = tokens.encoding()._pat_str.removeprefix("(?:").replace(r"[\r\n]+)|", r"[\r\n]+|")
    assert ungrouped == reference._pat_str
    ranks = range(len(reference.token_byte_values()))
    assert len(tokens.encoding().token_byte_values()) == len(ranks)
    assert tokens.encoding().decode_tokens_bytes(ranks) == reference.decode_tokens_bytes(ranks)


def test_counting_in_pieces_is_exact(reference):
    rng = random.Random(1)
    for text in ("".join(rng.choices(TRICKY, k=300_000)), "".join(prose(rng, 50) for _ in range(2_000))):
        assert tokens.count(text) == len(reference.encode_ordinary(text))


def test_a_text_is_counted_exactly_from_its_chunks_or_with_others_around_it():
    rng = random.Random(2)
    for _ in range(5_000):
        before, text, after = ("".join(rng.choices([*TRICKY, *"  \xa0\x1c"], k=rng.randrange(k))) for k in (4, 20, 4))
        whole = tokens.count(before + text + after)
        assert tokens.count_wrapped(before, text, after, tokens.count(text)) == whole
        assert tokens.count_chunks([before, text, after]) == whole


@seeded
@given(texts, st.integers(0, 60))
def test_a_clip_is_within_its_allowance_and_leaves_short_text_alone(text, most):
    clipped, counted = tokens.clip_and_count(text, most)
    assert tokens.count(clipped) == counted <= most
    assert (clipped == text) == (tokens.count(text) <= most)


def test_chinese_is_counted_exactly(chat, reference):
    text = "我们明天去北京看电影，票价是多少？" * 3_000
    chat.configure(budget=100_000)
    assert chat.turn(user(text)).tokens == 3 + 4 + len(reference.encode_ordinary(text))


WORDS = "word " * 500


@pytest.mark.parametrize(
    "message",
    [
        *(shape().reply(None, [("c", {"query": WORDS})])[0] for shape in SHAPES),
        *(shape().reply("ok", thinking=WORDS, seal="s")[0] for shape in (Chat, Anthropic)),
        assistant([{"type": "redacted_thinking", "data": "x" * 2_000}]),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": WORDS}]},
        {"type": "reasoning", "summary": [], "encrypted_content": "x" * 2_000},
        {"type": "web_search_call", "action": {"query": WORDS}},
        user("hi") | {"name": WORDS},
        user("hi") | {"novel": {"field": [WORDS]}},
        user([{"type": "novel", "payload": WORDS}]),
        user([{"type": "text", "text": "hi", "citations": [{"cited_text": WORDS}]}]),
        user([{"type": "document", "source": {"type": "text", "data": WORDS}}]),
        assistant(None) | {"refusal": WORDS},
    ],
)
def test_everything_sent_is_counted(message):
    assert 504 <= tokens.count_message(read(message)) <= 540


def with_field(value, field, hidden):
    """Copies of `value`, one for each of its maps, in which that map has `field`."""
    if isinstance(value, dict):
        yield value | {field: hidden}
        for key, inner in value.items():
            yield from (value | {key: changed} for changed in with_field(inner, field, hidden))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in with_field(inner, field, hidden))


@pytest.mark.parametrize("shape", SHAPES)
def test_no_field_hides_text_from_the_count(shape):
    messages = [
        shape().user("Look.", image=True),
        *shape().reply("Well.", [("c", {})], thinking="Hm.", seal="s"),
        *shape().results([("c", "ok")], image=True),
        assistant([{"type": "refusal", "refusal": "No."}]) | {"function_call": {"name": "look", "arguments": "{}"}},
    ]
    fields = [*sorted(STRUCTURE), "index", "is_error", "input", "custom", "title"]
    hiding = [*((field, value) for field in fields for value in (WORDS, [{"in": WORDS}])), (WORDS, None)]
    for message, (field, hidden) in itertools.product(messages, hiding):
        for changed in with_field(message, field, hidden):
            with contextlib.suppress(BadRequest):
                media = sum(tokens.media_tokens(each) for each in read(changed).media)
                assert tokens.count_message(read(changed)) - media > 400, changed


def test_an_ordinary_cache_mark_is_free_and_a_huge_one_is_left_out(chat):
    def marked(mark):
        return user([{"type": "text", "text": "Hi.", "cache_control": mark}]) | {"cache_control": mark}

    assert chat.turn(marked({"type": "ephemeral", "ttl": "1h"})).tokens == 3 + 4 + 2
    chat.configure(budget=1_000, auto=False)
    context = chat.turn(assistant("Yes?"), marked({"deep": [[["word"] * 2_000]]}))
    assert context.messages[-1] == user([{"type": "text", "text": "Hi."}])


@pytest.mark.parametrize(
    ("part", "allowance"),
    [
        ({"type": "image_url", "image_url": {"url": "DATA"}}, 4_864),
        ({"type": "image_url", "image_url": {"url": "DATA", "detail": "low"}}, 1_844),
        ({"type": "input_image", "image_url": "DATA"}, 4_864),
        ({"type": "image", "source": {"type": "base64", "data": "DATA"}}, 4_864),
        ({"type": "input_audio", "input_audio": {"data": "DATA"}}, 3_840),
        ({"type": "file", "file": {"file_data": "DATA"}}, 15_000),
        ({"type": "document", "source": {"type": "base64", "data": "DATA"}}, 15_000),
    ],
)
def test_media_that_cannot_be_measured_cost_an_allowance(chat, part, allowance):
    message = user([json.loads(json.dumps(part).replace("DATA", "QUJD" * 9_000))])
    context = chat.turn(message)
    assert (context.messages, context.tokens) == ([message], 3 + 4 + allowance)


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png(4_032, 3_024)}"}},
        {"type": "document", "source": {"type": "base64", "data": pdf(100)}},
    ],
)
def test_a_medium_that_costs_more_than_the_budget_is_left_out_and_its_text_stays(chat, part):
    chat.configure(budget=8_000)
    message = user([{"type": "text", "text": "What is this?"}, part])
    context = chat.turn(message)
    assert "What is this?" in str(context.messages) and "left out" in str(context.messages)
    assert not Validator([message]).faults(context.messages, 100)


def test_overhead_and_token_scale_are_in_the_count_and_the_budget(chat):
    plain = chat.turn(dialogue(2)).tokens
    chat.configure(budget=2_000, overhead=700, token_scale=2)
    assert chat.context().tokens == 2 * plain + 700

    validator, context = Validator(), chat.turn(dialogue(100))
    assert not validator.faults(context.messages)
    assert 2 * validator.tokens + 700 <= context.tokens <= 2_000


def test_reported_counts_teach_the_scale_and_the_overhead(chat):
    chat.configure(budget=4_000)
    messages, validator, errors = dialogue(100, words=90), Validator(), []
    for question, answer in zip(messages[::2], messages[1::2], strict=True):
        context = chat.turn(question)
        validator.faults(context.messages)
        theirs = round(1.4 * validator.tokens) + 600
        assert theirs <= 4_000
        errors.append(abs(context.tokens - theirs) / theirs)
        chat.append(answer, input_tokens=theirs)
    assert chat.status().start, "the window has stepped, so the count held across steps too"
    assert errors[0] > 0.5
    assert max(errors[10:]) < 0.03


@pytest.mark.parametrize("report", [0, 3, 10**9])
def test_a_report_that_cannot_be_of_this_context_is_ignored(chat, report):
    before = chat.turn(dialogue(10)).tokens
    assert chat.turn(input_tokens=report).tokens == before


def test_one_wrong_report_neither_locks_the_conversation_nor_lasts(chat):
    plain = chat.turn(system("rule " * 5_000), dialogue(10)).tokens
    for wrong in (7 * plain, 3 * plain):
        chat.turn(input_tokens=wrong)
        assert chat.turn(input_tokens=plain).tokens == plain


def test_setting_the_scale_discards_what_was_learnt(chat):
    plain = chat.turn(dialogue(10)).tokens
    assert chat.turn(input_tokens=plain + 500).tokens == plain + 500
    chat.configure(token_scale=2)
    assert chat.context().tokens == 2 * plain
