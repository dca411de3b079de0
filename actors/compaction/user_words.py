"""The user's own words: earlier user messages, quoted in the record. Users write little, and their rules are in it."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from recentd.actors.compaction.clipping import fair_share
from recentd.actors.compaction.digest import has_directive
from recentd.actors.compaction.quoting import clip_marker, clipped_text, quoted
from recentd.actors.compaction.redaction import redacted
from recentd.actors.compaction.tokens import LONGEST_TOKEN, count, count_wrapped
from recentd.storage.records import Quote

_WORDS_DIVISOR = 5
_MAX_WORDS_TOKENS = 32_000  # they are written again at every step
_BULK_TOKENS = 200  # a longer message is taken to be mostly pasted
_MAX_NAME_CHARS = 64
_NOT_IN_A_NAME = re.compile(r'[<>"\s]+')


def words_tokens(room: int) -> int:
    return min(room // _WORDS_DIVISOR, _MAX_WORDS_TOKENS)


def quote_of(seq: int, name: str, text: str, most: int, text_tokens: int | None, *, whole: bool) -> Quote:
    """`text` without secrets, within `most` tokens. `text_tokens` is its count, if that is known."""
    end_chars = max(1, most) * LONGEST_TOKEN
    if len(text) > 2 * end_chars:
        shown, whole = redacted(text, 0, end_chars) + clip_marker(seq) + redacted(text, -end_chars), False
    else:
        shown = redacted(text)
    name = _NOT_IN_A_NAME.sub(" ", name[:_MAX_NAME_CHARS])
    quote = Quote(seq, name, quoted(shown), 0, has_directive(shown), whole)
    return _within(_counted(quote, text_tokens if quote.text == text else None), most)


def quote_line(quote: Quote) -> str:
    return "".join(_line_parts(quote))


def fitted_quotes(quotes: Iterable[Quote], most: int) -> tuple[Quote, ...]:
    """The best of `quotes` within `most` tokens, in order.

    Pasted bulk is clipped first. Then messages go: those that were repeated later, then the oldest, and rules last.
    The newest always stays.
    """
    ordered = sorted(quotes, key=lambda quote: quote.seq)
    sizes = [quote.tokens for quote in ordered]
    if sum(sizes) <= most:
        return tuple(ordered)
    longest = max(fair_share(sizes, most), most // 16, min(_BULK_TOKENS, most // 2))
    last_said = {(quote.name, quote.text): quote.seq for quote in ordered}

    def rank(quote: Quote) -> tuple[int, ...]:
        return quote is not ordered[-1], last_said[quote.name, quote.text] != quote.seq, not quote.rule, -quote.seq

    kept = []
    for quote in sorted(ordered, key=rank):
        if min(quote.tokens, longest) <= most and (short := _within(quote, longest)).text and short.tokens <= most:
            most -= short.tokens
            kept.append(short)
    return tuple(sorted(kept, key=lambda quote: quote.seq))


def _line_parts(quote: Quote) -> tuple[str, str, str]:
    """Tags, so that no message can pass its text off as another speaker's. No token spans two lines."""
    return f'<said by="{quote.name}">' if quote.name else "<said>", quote.text, "</said>\n"


def _counted(quote: Quote, text_tokens: int | None = None) -> Quote:
    tokens = count(quote_line(quote)) if text_tokens is None else count_wrapped(*_line_parts(quote), text_tokens)
    return replace(quote, tokens=tokens)


def _within(quote: Quote, most: int) -> Quote:
    if quote.tokens <= most:
        return quote
    tags = count(quote_line(replace(quote, text=""))) + 2  # its ends may form other tokens with the tags
    return _counted(replace(quote, text=clipped_text(quote.text, most - tags, quote.seq), whole=False))
