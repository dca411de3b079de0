"""Counting and cutting text with `o200k_base`, from the table shipped beside this file."""

import binascii
import functools
import gzip
import io
import re
from collections.abc import Iterable, Iterator
from importlib import resources
from itertools import chain

import tiktoken

from recentd.protocol.messages import Reading
from recentd.protocol.messages.media import media_tokens

MESSAGE_FRAMING = 4  # three separators and the role
REQUEST_FRAMING = 3
CALL_FRAMING = 3
OPAQUE_CHARS_PER_TOKEN = 4
FREE_LABEL_CHARS = 200  # for a message, a call, a result or a medium: the framing counts ordinary labels
LONGEST_TOKEN = 8  # characters; few texts have longer ones, and a clip of those loses nothing of value

_WORD_END = re.compile(r"(?<=\S) ")  # such a space always starts a new token
_CLIP_MARKER = " […] "
# tiktoken slows down, and in the end panics, on very long runs of one kind of character.
_PIECE_CHARS = 16_384
_PLAIN_SPLITS = "|".join(
    [
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
        r"\s*[\r\n]+",
    ]
)
# Grouped, so that tiktoken runs all that needs no look-ahead as one automaton.
_SPLIT_PATTERN = rf"(?:{_PLAIN_SPLITS})|\s+(?!\S)|\s+"

_MAX_REMEMBERED = 16_384
_remembered: dict[int, int] = {}  # by hash, so that no text stays


@functools.cache
def encoding() -> tiktoken.Encoding:
    table = gzip.decompress((resources.files(__package__) / "vocab" / "o200k_base.tiktoken.gz").read_bytes())
    ranks = {binascii.a2b_base64(line.partition(b" ")[0]): rank for rank, line in enumerate(io.BytesIO(table))}
    del table
    result = tiktoken.Encoding("o200k_base", pat_str=_SPLIT_PATTERN, mergeable_ranks=ranks, special_tokens={})
    ranks.clear()  # tiktoken has copied them, and keeps these 35 MB only so that an encoding can be pickled
    return result


def count(text: str) -> int:
    if len(text) <= _PIECE_CHARS:
        return len(encoding().encode_ordinary(text)) if text else 0
    return sum(count(piece) for piece in _pieces(text))


def count_chunks(chunks: Iterable[str]) -> int:
    """The count of the text that they make together."""
    total, rest = 0, ""
    for chunk in chunks:
        *pieces, rest = _pieces(rest + chunk)
        total += sum(map(count, pieces))
    return total + count(rest)


def count_wrapped(before: str, text: str, after: str, text_tokens: int) -> int:
    """The count of the three together, from that of `text`. Only its first and last words are counted again."""
    first, last = _WORD_END.search(text), text.rfind(" ")
    if not (first and _WORD_END.match(text, last)):
        return count(before + text + after)
    ends = text[: first.start()] + text[last:]
    return text_tokens - count(ends) + count(before + ends + after)


def count_and_remember(text: str) -> int:
    """For a new summary, which the opening and the next request to the model must count too."""
    if len(_remembered) >= _MAX_REMEMBERED:
        _remembered.clear()
    tokens = _remembered[hash(text)] = count(text)
    return tokens


def remembered_count(text: str) -> int:
    return _remembered.get(hash(text)) or count(text)


def count_up_to(text: str, max_tokens: int) -> int:
    """The count, or some number above `max_tokens`. It stops there, so a long text costs no more."""
    total = 0
    for piece in _pieces(text):
        total += count(piece)
        if total > max_tokens:
            break
    return total


def count_message(reading: Reading) -> int:
    total = MESSAGE_FRAMING + count(reading.text) + reading.opaque // OPAQUE_CHARS_PER_TOKEN
    if reading.name:
        total += 1 + count(reading.name)
    for call in reading.calls:
        total += CALL_FRAMING + count(call.id) + count(call.name) + count(call.arguments)
    for result in reading.results:
        total += CALL_FRAMING + count(result.call_id) + count(result.text)
    for media in reading.media:
        total += media_tokens(media) + count(media.labels[FREE_LABEL_CHARS:])
    if reading.labels:
        total += count(" ".join(reading.labels)[FREE_LABEL_CHARS * (1 + len(reading.calls) + len(reading.results)) :])
    for text in reading.unread:
        total += count(text)
    return total


def clip(text: str, most: int, marker: str = _CLIP_MARKER) -> str:
    """`text` if it is within `most` tokens, else its head and tail around `marker`, within `most`."""
    return clip_and_count(text, most, marker)[0]


def clip_and_count(text: str, most: int, marker: str = _CLIP_MARKER) -> tuple[str, int]:
    """What `clip` gives, and its count."""
    max_chars = max(0, most) * LONGEST_TOKEN
    head = _encoded(text[:max_chars])
    if len(head) <= most + LONGEST_TOKEN:  # a word that is cut in two may take a few more
        tokens = len(head) if len(text) <= max_chars else count_up_to(text, most)
        if tokens <= most:
            return text, tokens
    text_tokens = most - count(marker)
    while text_tokens > 0:
        tail_tokens = text_tokens // 3
        start = _decoded(head[: text_tokens - tail_tokens])
        tail = _encoded(text[max(len(start), len(text) - tail_tokens * LONGEST_TOKEN) :])
        clipped = start + marker + _decoded(tail[-tail_tokens:])
        if (tokens := count(clipped)) <= most:  # tokens can merge differently across the joins
            return clipped, tokens
        text_tokens -= tokens - most
    tokens = count(marker.strip())
    return (marker.strip(), tokens) if tokens <= most else ("", 0)


def _encoded(text: str) -> list[int]:
    return list(chain.from_iterable(map(encoding().encode_ordinary, _pieces(text))))


def _decoded(tokens: list[int]) -> str:
    return encoding().decode(tokens, errors="ignore")


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > _PIECE_CHARS:
        end = _token_boundary(text, start + _PIECE_CHARS)
        yield text[start:end]
        start = end
    yield text[start:]


def _token_boundary(text: str, limit: int) -> int:
    """A place shortly before `limit` that no token spans. If there is none, `limit`, which may miscount by one."""
    for at in range(limit, limit - 1_024, -1):
        before, after = text[at - 1], text[at]
        if (after == " " and not before.isspace()) or (before.isalnum() and after in '\n,"/，。、'):
            return at
    return limit
