"""The part of a long text that a query matched."""

from collections.abc import Sequence

_MAX_TERMS = 8


def snippet(text: str, terms: Sequence[str], chars: int, marker: str) -> str:
    """`text`, or if that is longer than `chars`, that much around the first of `terms` that it holds."""
    if len(text) <= chars:
        return text
    start = max(0, min(_locate(text, terms) - chars // 4, len(text) - chars))
    end = start + chars
    return (marker if start else "") + text[start:end] + (marker if end < len(text) else "")


def _locate(text: str, terms: Sequence[str]) -> int:
    lowered = text.replace("İ", "i").lower()  # the one letter whose lower case is longer
    for term in terms[:_MAX_TERMS]:
        # A stem is the start of its word, but for its last letter: "happi", "make".
        for spelling in (term, term[:-1]) if len(term) > 3 and term.isalpha() else (term,):
            if (at := lowered.find(spelling)) >= 0:
                return at
    return 0
