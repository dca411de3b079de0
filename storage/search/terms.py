"""Text as search terms. Stored indexes hold hashes of these, and are built again when `ANALYZER` changes."""

import importlib.metadata
import re
import threading
import unicodedata
from collections.abc import Iterator
from itertools import chain, pairwise

import Stemmer  # type: ignore[import-not-found, unused-ignore]

from recentd.protocol.unspaced import HAN, HANGUL, UNSPACED
from recentd.storage.search.english import BASE_FORMS

_RULES_VERSION = 3  # raise it with any change, here or elsewhere, to the terms that a message gets
_STEMMER_VERSION = importlib.metadata.version("PyStemmer")
ANALYZER = f"rules {_RULES_VERSION}, PyStemmer {_STEMMER_VERSION}, Unicode {unicodedata.unidata_version}"

SPEAKER = "@"  # no term of a text starts with either prefix
DATE = "~"

MAX_WORD_CHARS = 256  # a longer run is encoded data
_CACHED_CHARS = 40
_CACHED_CHUNKS = 49_152
# Other threads wait for each call into C, and normalising can make a text 18 times as long.
_PIECE_CHARS = 4_096
OVERLAP_CHARS = 2 * MAX_WORD_CHARS  # so that a word cut at the end of one piece is whole in the next

_UNSPACED_RUN = re.compile(f"[{UNSPACED}{HANGUL}]+")
_ONE_CHARACTER_WORD = re.compile(f"[{HAN}{HANGUL}]")
_EMOJI = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]")
# Normalising sorts a run of combining marks in quadratic time, so runs are broken at the 30 that UAX #15 allows.
# Every mark is outside \w, but for the two half-width voicing marks.
_MARK_RUN = re.compile("[\\W\uff9e\uff9f]{30}")
_LETTER = "[\\w\u0900-\u0963\u0966-\u0dff]"  # \w lacks the vowel signs of Indic scripts
_COMPOUND = re.compile(rf"{_LETTER}++(?:[-.@+'/\\]++{_LETTER}++)*")
_SLASHES = re.compile(r"[/\\]+")
_SEPARATORS = re.compile(r"[-.@+'/\\_]+")
_CAMEL_CASE_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CONTRACTION = re.compile(r"'(?:s|m|d|re|ve|ll)$", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[nrt])")

_per_thread = threading.local()


class _TermsOfChunks(dict[str, tuple[str, ...]]):
    """A cache whose hits run no Python code. It takes chunks of any length, and keeps the short ones."""

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        if len(chunk) > _CACHED_CHARS:
            starts = range(0, len(chunk), _PIECE_CHARS)
            return tuple(
                term for at in starts for term in chunk_terms(chunk[max(0, at - OVERLAP_CHARS) : at + _PIECE_CHARS])
            )
        if len(self) >= _CACHED_CHUNKS:
            self.clear()
        terms = self[chunk] = chunk_terms(chunk)
        return terms


_terms_of = _TermsOfChunks().__getitem__


def text_terms(text: str) -> set[str]:
    """Stems of words; identifiers, whole and in parts; characters and their pairs in scripts without spaces."""
    chunks = text.split()
    if "\\" in text:  # JSON or code, unless it is a Windows path, so both readings count
        chunks = list({*chunks, *_ESCAPE.sub(_unescape, text).split()})
    return set(chain.from_iterable(map(_terms_of, chunks)))


def speaker_terms(name: str) -> set[str]:
    return {SPEAKER + term for term in text_terms(name)}


def date_terms(time: str) -> set[str]:
    """For an ISO 8601 time: its day and month, with and without the year, and its year."""
    year, month, day = time[:4], time[5:7], time[8:10]
    return {DATE + date for date in (year, f"{year}-{month}", f"{year}-{month}-{day}", f"-{month}", f"-{month}-{day}")}


def chunk_terms(chunk: str) -> tuple[str, ...]:
    """The terms of text that holds no space."""
    terms: list[str] = []
    if not chunk.isascii():
        chunk = _MARK_RUN.sub(r"\g<0> ", chunk) if len(chunk) > _CACHED_CHARS else chunk
        chunk = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", chunk))).replace("’", "'")
        terms += _EMOJI.findall(chunk)
        for run in _UNSPACED_RUN.findall(chunk):
            terms += map("".join, pairwise(run))
            terms += _ONE_CHARACTER_WORD.findall(run) if len(run) > 1 else run
        chunk = _UNSPACED_RUN.sub(" ", chunk)
    for compound in _COMPOUND.findall(chunk):
        if len(compound) <= MAX_WORD_CHARS:
            terms += _compound_terms(_CONTRACTION.sub("", compound) if "'" in compound else compound)
    return tuple(terms)


def _compound_terms(compound: str) -> Iterator[str]:
    words = [compound] if compound.isalnum() else _SEPARATORS.split(compound)
    if len(words) > 1:
        yield compound.casefold()
        if compound.endswith("n't"):
            return
        yield from (name for name in _SLASHES.split(compound.casefold()) if not name.isalnum() and name[:1].isalnum())
    for word in filter(None, words):
        yield _stem(word)
        if word.isalpha() and word.isascii() and not (word.islower() or word.istitle() or word.isupper()):
            yield from map(_stem, _CAMEL_CASE_PARTS.findall(word))


def _stem(word: str) -> str:
    word = word.casefold()
    if not word.isalpha():
        return word
    if not hasattr(_per_thread, "stemmer"):
        _per_thread.stemmer = Stemmer.Stemmer("english", 0)
    return str(_per_thread.stemmer.stemWord(BASE_FORMS.get(word, word)))


def _unescape(escape: re.Match[str]) -> str:
    code = int(escape[1] or "20", 16)
    return " " if 0xD800 <= code <= 0xDFFF else chr(code)
