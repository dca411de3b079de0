"""The one ranking, for every back end: BM25 without term frequency, plus a share of the scores of nearby messages."""

import heapq
import math
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping

from recentd.storage.records import Entry
from recentd.storage.search.query import Query
from recentd.storage.search.terms import SPEAKER

Postings = Mapping[str, set[int]]  # term: the seqs that hold it
Scores = dict[int, float]

LENGTH_PENALTY = 0.1
DATE_WEIGHT = 1.0
MENTION_WEIGHT = 0.1  # of a speaker's name in a text, where it is mostly a greeting
SPEAKER_BOOST = 2.5
NEIGHBOUR_SHARES = {-2: 0.2, -1: 0.3, 1: 0.4, 2: 0.3}
SAME_DAY_SHARE = 0.35
SAME_DAY_DISTANCE = 30
IDF_POWER = 1.3

MAX_CANDIDATES = 5_000
MIN_SPREADING_MATCHES = 200  # how many of the best matches pass a share of their score to nearby messages

MEANING_WEIGHT = 1.5
MEANING_FLOOR = -1.0  # in standard deviations from the mean similarity
MEANING_POWER = 1.5

MAX_QUOTED = 32  # how many messages are read to see whether the query quotes them
_TERMS_CUT_BY_QUOTING = 2  # a quotation may start and end inside a word

NO_MESSAGE = bytes(2)  # the trait of a position that is never a result

_STEPS_PER_DOUBLING = 8


def trait(entry: Entry) -> bytes:
    """What ranking needs of a message beside its terms, in two bytes: its size, and a hash of its day."""
    size = round(math.log2(max(entry.tokens, 2)) * _STEPS_PER_DOUBLING)
    return bytes((min(size, 255), zlib.crc32(entry.time[:10].encode()) & 255))


def named_speakers(query: Query, postings: Postings) -> list[str]:
    return [word for word in query.words if postings.get(SPEAKER + word)]


class Ranking:
    """Ranks the messages `1..len(traits) // 2`. Ties go to the newer one."""

    def __init__(self, query: Query, postings: Postings, traits: bytes, similarity: Scores) -> None:
        """`similarity` has the messages nearest in meaning, in standard deviations above the mean."""
        self._postings, self._words = postings, query.words
        self._sizes, self._days = b"\0" + traits[::2], b"\0" + traits[1::2]
        self._last = len(traits) // 2
        self._messages = len(self._sizes) - self._sizes.count(0)
        self._similarity = {seq: score for seq, score in similarity.items() if self._sizes[seq]}
        speakers = named_speakers(query, postings)
        self._by_named_speaker = set[int]().union(*(postings[SPEAKER + word] for word in speakers))
        weights = query.words | dict.fromkeys(query.dates, DATE_WEIGHT)
        weights |= {prefix + word: MENTION_WEIGHT for word in speakers for prefix in ("", SPEAKER)}
        self._weights = {term: weight * self._idf(term) for term, weight in weights.items() if postings.get(term)}
        self.terms = sorted(self._weights, key=lambda term: (-self._weights[term], term))  # highest weight first

    def matches(self, limit: int) -> list[tuple[int, float]]:
        """The best messages that hold a term of the query, or are near it in meaning."""
        return self._best(self._boosted(self._own_scores(self._last + 1)), limit)

    def relevant(self, before: int, limit: int) -> list[tuple[int, float]]:
        """The best messages below `before`, among them replies and remarks that hold no term themselves."""
        own = self._own_scores(before)
        scores = defaultdict(float, own)
        same_day: Scores = {}
        for seq, score in self._best(own, max(limit, MIN_SPREADING_MATCHES)):
            for offset, share in NEIGHBOUR_SHARES.items():
                scores[seq + offset] += share * score
            if seq not in same_day:
                for other in self._same_day(seq):
                    same_day.setdefault(other, score)
        for seq, score in same_day.items():
            scores[seq] += SAME_DAY_SHARE * score
        end = min(before, self._last + 1)
        wanted = {seq: score for seq, score in scores.items() if 0 < seq < end and self._sizes[seq]}
        return self._best(self._boosted(wanted), limit)

    def perhaps_quoted(self, before: int) -> list[int]:
        """The shortest messages below `before` that hold the words of the query."""
        holders, *others = sorted(filter(None, map(self._postings.get, self._words)), key=len) or [set()]
        missing = len(self._words) - len(others) - 1
        for seqs in others:
            both = holders & seqs
            holders, missing = both or holders, missing + (not both)
        if missing > min(_TERMS_CUT_BY_QUOTING, len(self._words) // 4):
            return []
        newest = sorted(filter(before.__gt__, holders), reverse=True)[:MAX_CANDIDATES]
        return sorted(newest, key=self._sizes.__getitem__)[:MAX_QUOTED]

    def _own_scores(self, before: int) -> Scores:
        scores = self._word_scores(before)
        if not self._similarity:
            return scores
        # The roots of the scores by words are spread about as similarities are, so the two can be added.
        mean = sum(map(math.sqrt, scores.values())) / self._messages
        deviation = math.sqrt(max(sum(scores.values()) / self._messages - mean * mean, 0)) or 1.0
        sums = defaultdict(float, {seq: math.sqrt(score) / deviation for seq, score in scores.items()})
        for seq, similarity in self._similarity.items():
            if seq < before and similarity > MEANING_FLOOR:
                sums[seq] += MEANING_WEIGHT * (similarity - MEANING_FLOOR)
        return {seq: total**MEANING_POWER for seq, total in sums.items()}

    def _word_scores(self, before: int) -> Scores:
        sums: Scores = {}
        # Once the highest-weighted terms have found enough candidates, other terms only add to their scores.
        for term in self.terms:
            seqs, weight = self._postings[term], self._weights[term]
            for seq in seqs.intersection(sums):
                sums[seq] += weight
            if (free := MAX_CANDIDATES - len(sums)) > 0:
                new = sorted(seqs.difference(sums))
                sums.update(dict.fromkeys(new[: bisect_left(new, before)][-free:], weight))
        mean_size = sum(self._sizes) / max(self._messages, 1)
        factors = [2 ** (LENGTH_PENALTY * min(mean_size - size, 0) / _STEPS_PER_DOUBLING) for size in range(256)]
        return {seq: total * factors[self._sizes[seq]] for seq, total in sums.items()}

    def _idf(self, term: str) -> float:
        matching = len(self._postings[term])
        return math.pow(math.log((max(self._messages, matching) + 1) / (matching + 0.5)), IDF_POWER)

    def _same_day(self, seq: int) -> range:
        """The messages around `seq` that were written on the same day."""
        day = self._days[seq : seq + 1]
        earlier = self._days[max(seq - SAME_DAY_DISTANCE, 1) : seq]
        later = self._days[seq : seq + SAME_DAY_DISTANCE + 1]
        return range(seq - len(earlier) + len(earlier.rstrip(day)), seq + len(later) - len(later.lstrip(day)))

    def _boosted(self, scores: Scores) -> Scores:
        for seq in self._by_named_speaker.intersection(scores):
            scores[seq] *= SPEAKER_BOOST
        return scores

    @staticmethod
    def _best(scores: Scores, limit: int) -> list[tuple[int, float]]:
        return [(seq, score) for score, seq in heapq.nlargest(limit, zip(scores.values(), scores, strict=True))]
