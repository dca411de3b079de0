"""The part of a long text that a query matched."""

from collections.abc import Sequence

ELLIPSIS = "…"

_MAX_TERMS = 8
_PIECE_CHARS = 128 * 1024
_OVERLAP = 256


def snippet(text: str, terms: Sequence[str], size: int, marker: str, *, in_bytes: bool = False) -> str:
    """`text`, or if that is longer than `size`, that much around the first of `terms` (lower case) that it holds.

    `size` counts characters, or UTF-8 bytes with `in_bytes`. `marker` is added at each end that was cut.
    """
    whole = text.encode() if in_bytes else text
    if len(whole) <= size:
        return text
    match = _locate(text, terms)
    if in_bytes:
        match = len(text[:match].encode())
    start = max(0, min(match - size // 4, len(whole) - size))
    part = whole[start : start + size]
    shown = part.decode(errors="ignore") if isinstance(part, bytes) else part
    return (marker if start else "") + shown + (marker if start + size < len(whole) else "")


def _locate(text: str, terms: Sequence[str]) -> int:
    # In pieces, so that other threads can run. İ is the one letter whose lower case is longer.
    starts = range(0, len(text), _PIECE_CHARS)
    pieces = [text[start : start + _PIECE_CHARS + _OVERLAP].replace("İ", "i").lower() for start in starts]
    for term in terms[:_MAX_TERMS]:
        # The last letter of a stem may not be in the word: "happi" for happy, "make" for making.
        for spelling in (term, term[:-1]) if len(term) > 3 and term.isalpha() else (term,):
            for start, piece in zip(starts, pieces, strict=True):
                if (at := piece.find(spelling)) >= 0:
                    return start + at
    return 0
