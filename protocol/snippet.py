"""The part of a long text that a query matched."""

from collections.abc import Sequence

_MAX_TERMS = 8
_PIECE_CHARS = 128 * 1024
_OVERLAP = 256


def snippet(text: str, terms: Sequence[str], chars: int, marker: str) -> str:
    """`text`, or if that is longer than `chars`, that much around the first of `terms` that it holds."""
    if len(text) <= chars:
        return text
    start = max(0, min(_locate(text, terms) - chars // 4, len(text) - chars))
    end = start + chars
    return (marker if start else "") + text[start:end] + (marker if end < len(text) else "")


def _locate(text: str, terms: Sequence[str]) -> int:
    # In pieces, so that other threads get a turn. İ is the one letter whose lower case is longer.
    starts = range(0, len(text), _PIECE_CHARS)
    pieces = [text[start : start + _PIECE_CHARS + _OVERLAP].replace("İ", "i").lower() for start in starts]
    for term in terms[:_MAX_TERMS]:
        # A stem is the start of its word, but for its last letter: "happi", "make".
        for spelling in (term, term[:-1]) if len(term) > 3 and term.isalpha() else (term,):
            for start, piece in zip(starts, pieces, strict=True):
                if (at := piece.find(spelling)) >= 0:
                    return start + at
    return 0
