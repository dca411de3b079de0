"""What bounds the time of each call into C, during which no other thread runs."""

import itertools
import sys
import unicodedata

import pytest

from recentd.storage.search import terms as search_terms
from recentd.storage.search.query import parse_query
from recentd.storage.search.terms import text_terms

normalize = unicodedata.normalize


@pytest.fixture
def normalised(monkeypatch):
    """The texts that are handed to `unicodedata.normalize`."""
    texts = []
    monkeypatch.setattr(unicodedata, "normalize", lambda form, text: texts.append(text) or normalize(form, text))
    return texts


def longest_run_of_marks(text):
    decomposed = "".join(normalize("NFKD", character) for character in text)
    runs = itertools.groupby(decomposed, lambda character: unicodedata.combining(character) > 0)
    return max((len(list(run)) for marks, run in runs if marks), default=0)


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73", "\uff9e\u0334", "\u094d\u034f\u093c", "\\u0301\\u0316"])
def test_a_flood_of_combining_marks_is_normalised_in_short_runs(normalised, marks):
    text = f"zebra,a{marks * 2_500},walrus"
    assert {"zebra", "walrus"} <= text_terms(text)
    assert {"zebra", "walrus"} <= parse_query(text).words.keys()
    assert 0 < max(map(longest_run_of_marks, normalised)) <= 64


def test_every_character_that_can_lengthen_a_run_of_marks_counts_as_one():
    characters = map(chr, range(sys.maxunicode + 1))
    candidates = [one for one in characters if unicodedata.combining(one) or unicodedata.decomposition(one)]
    marks = [one for one in candidates if unicodedata.combining(normalize("NFKD", one)[0])]
    assert len(marks) > 900
    assert [mark for mark in marks if not search_terms._MARK_RUN.fullmatch(mark * 30)] == []


def test_long_text_without_spaces_is_read_in_pieces_and_loses_no_term(normalised):
    han = "".join(map(chr, range(0x4E00, 0x4E00 + 10_000)))
    words = [f"part{number}" for number in range(3_000)]
    assert text_terms(han) == {*han, *map("".join, itertools.pairwise(han))}
    assert text_terms("，".join(words)) >= set(words)
    assert max(map(len, normalised)) < 5_000
