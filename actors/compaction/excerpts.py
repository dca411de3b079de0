"""The user's requests as the opening shows them outside the record: exact, with their media, within a share."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from recentd.actors.compaction.clipping import fair_share
from recentd.actors.compaction.quoting import MIN_CLIP_TOKENS, clipped_text, line_tokens, quoted
from recentd.actors.compaction.rounds import pack
from recentd.actors.compaction.tokens import LONGEST_TOKEN, MESSAGE_FRAMING, count_message
from recentd.protocol.limits import MIB
from recentd.protocol.messages import Media, Reading
from recentd.protocol.messages.editing import without_cache_marks
from recentd.storage.records import Excerpt

# For the task, and again for the live requests. Both must fit a context together with the pins.
MAX_MEDIA_PARTS = 10
_MAX_MEDIA_BYTES = 6 * MIB

_MEDIA_LEFT_OUT = "[media left out]"
_MIN_READABLE_TOKENS = 64


def excerpt_of(seq: int, reading: Reading, most: int, *, whole: bool) -> Excerpt:
    """A user's own words, documents and media. `reading` is unfolded. The text is cut to `most` tokens."""
    parts, media_tokens = media_parts([] if reading.results else reading.media)  # those beside results may be a tool's
    text = f"{reading.name}: {reading.text}" if reading.name and reading.text else reading.text
    excerpt = Excerpt(seq, text, parts, media_tokens, whole)
    if len(text) > most * LONGEST_TOKEN:  # too long to be worth counting
        return _clipped(excerpt, most)
    excerpt = _counted(excerpt)
    return excerpt if excerpt.tokens <= most else _clipped(excerpt, most)


def excerpt_text(excerpt: Excerpt) -> str:
    return f"{quoted(excerpt.text)}\n\n" if excerpt.text.strip() else ""


def excerpt_tokens(excerpts: Sequence[Excerpt]) -> int:
    return sum([excerpt.tokens + excerpt.media_tokens for excerpt in excerpts])


def fitted_excerpts(excerpts: Sequence[Excerpt], most: int) -> tuple[Excerpt, ...]:
    """As much of `excerpts` as fits in `most` tokens. The newest matters most, then the first, then the newer."""
    excerpts = _with_media_that_fit(excerpts, most)
    if excerpt_tokens(excerpts) <= most:
        return tuple(excerpts)
    chosen, spare = [], most
    readable = min(_MIN_READABLE_TOKENS, max(most // 2, MIN_CLIP_TOKENS))
    for excerpt in (excerpts[-1], *excerpts[:-1][:1], *reversed(excerpts[1:-1])):
        least = min(excerpt.tokens, readable) + excerpt.media_tokens
        if least <= spare or excerpt is excerpts[-1]:
            chosen.append(excerpt)
            spare -= least
    share = fair_share([each.tokens for each in chosen], most - sum([each.media_tokens for each in chosen]))
    shown = [excerpt if excerpt.tokens <= share else _clipped(excerpt, share) for excerpt in chosen]
    return tuple(sorted((each for each in shown if each.text or each.media), key=lambda each: each.seq))


def media_parts(media: Sequence[Media]) -> tuple[tuple[dict[str, Any], ...], int]:
    """Media as parts of the opening, and their tokens, with one for the break in the text."""
    if not media:
        return (), 0
    parts = tuple(without_cache_marks(each.part) for each in media)
    return parts, count_message(Reading("user", media=list(media))) - MESSAGE_FRAMING + 1


def _with_media_that_fit(excerpts: Sequence[Excerpt], most: int) -> list[Excerpt]:
    """Media stay, the newest first, only if they leave room for all the text, or half of `most`."""
    tokens = most - min(sum([excerpt.tokens for excerpt in excerpts]), most // 2)
    parts, size = MAX_MEDIA_PARTS, _MAX_MEDIA_BYTES
    kept: list[Excerpt] = []
    for excerpt in reversed(excerpts):
        if not excerpt.media:
            if not kept or excerpt.text != _MEDIA_LEFT_OUT:
                kept.append(excerpt)
        elif excerpt.media_tokens <= tokens and len(excerpt.media) <= parts and _media_bytes(excerpt) <= size:
            tokens, parts, size = (
                tokens - excerpt.media_tokens,
                parts - len(excerpt.media),
                size - _media_bytes(excerpt),
            )
            kept.append(excerpt)
        elif excerpt.text or not kept:  # an older screenshot leaves no trace
            text = f"{excerpt.text}\n{_MEDIA_LEFT_OUT}" if excerpt.text else _MEDIA_LEFT_OUT
            kept.append(_counted(replace(excerpt, text=text, media=(), media_tokens=0, whole=False)))
    return kept[::-1]


def _media_bytes(excerpt: Excerpt) -> int:
    return len(pack(excerpt.media))


def _counted(excerpt: Excerpt) -> Excerpt:
    return replace(excerpt, tokens=line_tokens(excerpt_text(excerpt)))


def _clipped(excerpt: Excerpt, most: int) -> Excerpt:
    text = quoted(excerpt.text)
    short = clipped_text(text, most - 3, excerpt.seq)  # the blank line after it, and what `line_tokens` adds
    return _counted(replace(excerpt, text=short, whole=excerpt.whole and short == text))
