"""A query, which is plain text, as the terms to look up."""

import re
from collections.abc import Iterator

from msgspec import Struct

from recentd.storage.search.english import MONTHS, STOP_WORDS
from recentd.storage.search.terms import DATE, SPEAKER, chunk_terms, text_terms

MAX_TERMS = 64
MAX_CHARS = 8_000

IDENTIFIER_WEIGHT = 2.0
CHARACTER_WEIGHT = 0.3  # of a lone character or letter, beside longer terms

_STOP_TERMS = text_terms(STOP_WORDS + "的 了 是 吗 呢 吧 啊 我 你 什么 怎么 です ます")
_MONTH_NUMBERS = {name: number for number, month in enumerate(MONTHS, 1) for name in (month, month[:3])}
_WRITTEN_DATE = re.compile(
    rf"\b(?:(\d\d?)(?:st|nd|rd|th)? (?:of )?)?({'|'.join(_MONTH_NUMBERS)})\b"
    r"(?:\.? (\d\d?)(?:st|nd|rd|th)?\b)?(?:,? ?(\d{4})\b)?",
    re.IGNORECASE | re.ASCII,
)
_NUMERIC_DATE = re.compile(r"(?<!\d)(?:(\d{4})[-/年](\d\d?)|(\d\d?)(?=月))(?:[-/月](\d\d?))?(?!\d)", re.ASCII)
_YEAR = re.compile(r"(?<![\w-])(?:19|20)\d\d(?![\w-])", re.ASCII)


class Query(Struct, frozen=True):
    text: str
    words: dict[str, float]  # term: weight
    dates: list[str]

    @property
    def terms(self) -> list[str]:
        return [*self.words, *(SPEAKER + word for word in self.words), *self.dates]


def parse_query(text: str) -> Query:
    """A long query is read at both ends, where the question tends to be, and keeps its longest terms."""
    read = text
    if len(text) > MAX_CHARS:
        start, end = text[: MAX_CHARS // 2], text[-MAX_CHARS // 2 :]
        read = f"{start.rpartition(' ')[0] or start} {end.partition(' ')[2] or end}"  # without the words that were cut
    terms = dict.fromkeys(term for chunk in read.split() for term in chunk_terms(chunk))
    useful = [term for term in terms if term not in _STOP_TERMS] or list(terms)
    words = {term: _weight(term) for term in sorted(useful, key=len, reverse=True)[:MAX_TERMS]}
    return Query(text, words, [DATE + date for date in dict.fromkeys(_dates(read))][:MAX_TERMS])


def _weight(term: str) -> float:
    if len(term) == 1:
        return CHARACTER_WEIGHT
    return 1.0 if term.isalnum() or not term.isascii() else IDENTIFIER_WEIGHT


def _dates(text: str) -> Iterator[str]:
    named = [(year, int(month or alone), day) for year, month, alone, day in _NUMERIC_DATE.findall(text)]
    for day_before, name, day, year in _WRITTEN_DATE.findall(text):
        if day_before or day or year or (name.lower() in MONTHS and name.lower() != "may") or f"in {name}" in text:
            named.append((year, _MONTH_NUMBERS[name.lower()], day_before or day))
    for year, month, day in named:
        yield f"{year}-{month:02}"
        if day:
            yield f"{year}-{month:02}-{day:0>2}"
    if not named:
        yield from _YEAR.findall(text)
