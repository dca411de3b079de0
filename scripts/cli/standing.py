"""Where each message stood in a past context."""

from itertools import groupby
from typing import Literal

from msgspec import Struct

from recentd.protocol import Context

Place = Literal["verbatim", "clipped", "summarised", "gone"]


class Stretch(Struct):
    first: int
    last: int
    place: Place


def stretches(context: Context, first: int, last: int) -> list[Stretch]:
    """`context` must have been asked for with `at`. What is gone was in neither the memo nor the window."""
    standing = context.standing
    assert standing is not None
    clipped, kept = set(standing.clipped), set(standing.kept)

    def place(seq: int) -> Place:
        if seq in clipped:
            return "clipped"
        if seq >= standing.start or seq in kept:
            return "verbatim"
        return "summarised" if seq <= standing.covered else "gone"

    runs = ((where, list(seqs)) for where, seqs in groupby(range(first, last + 1), place))
    return [Stretch(seqs[0], seqs[-1], where) for where, seqs in runs]
