"""How near in meaning the messages of a corpus are to a query. The only module that needs numpy."""

import numpy as np

from recentd.protocol.limits import MIB
from recentd.storage.search.corpus import Corpus
from recentd.storage.search.ranking import Scores

MAX_VECTOR_BYTES = 64 * MIB  # a search compares this much, from the newest messages back
MAX_SIMILAR = 1_000

_READ_BYTES = 4 * MIB
_CHUNK_ROWS = 512  # as floats, these stay in the processor's cache


def similarity(corpus: Corpus, model: str, query: bytes) -> Scores:
    """The nearest positions, each with its cosine in standard deviations above the mean."""
    direction = np.frombuffer(query, np.int8).astype(np.float32)
    places = {member.id: (base, member.last) for member, base in zip(corpus.members, corpus.bases, strict=True)}
    cosines = np.full(len(corpus.traits) // 2 + 1, np.nan, np.float32)
    for ranges in _reads(corpus, len(query)):
        blocks = corpus.store.vectors(model, ranges)
        rows = np.frombuffer(b"".join(block.body for block in blocks), np.int8).reshape(-1, len(query))
        found = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS].astype(np.float32)
            with np.errstate(invalid="ignore"):  # a message without text has a vector of zeros, and so no cosine
                found[start : start + _CHUNK_ROWS] = chunk @ direction / np.sqrt(np.einsum("ij,ij->i", chunk, chunk))
        start = 0
        for conversation, first, last, _ in blocks:
            base, member_last = places[conversation]
            count = max(min(last, member_last) - first + 1, 0)
            cosines[base + first : base + first + count] = found[start : start + count]
            start += last - first + 1

    positions = np.flatnonzero(~np.isnan(cosines))
    known = cosines[positions]
    if not len(known):
        return {}
    nearest = np.argsort(known)[-MAX_SIMILAR:]
    nearest = nearest[known[nearest] > 0]
    scores = (known[nearest] - known.mean()) / known.std() if known.std() else np.ones(len(nearest))
    return dict(zip(positions[nearest].tolist(), scores.tolist(), strict=True))


def _reads(corpus: Corpus, width: int) -> list[list[tuple[int, int, int]]]:
    """Ranges of seqs, with their conversations, in groups that are small enough to hold in memory."""
    reads: list[list[tuple[int, int, int]]] = []
    room = 0
    for member in reversed(corpus.members):
        last = member.last
        while last:
            if not room:
                if len(reads) == MAX_VECTOR_BYTES // _READ_BYTES:
                    return reads
                reads.append([])
                room = _READ_BYTES // width
            count = min(last, room)
            reads[-1].append((member.id, last - count + 1, last))
            last, room = last - count, room - count
    return reads
