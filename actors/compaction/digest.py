"""The built-in summariser: the most informative sentences, in order, under their dates and speakers.

    [2027-01-02]
    user: Never book a flight before 9am.
    assistant called: search_flights({"origin":"JFK","destination":"SEA"})

It runs on the event loop when the hard cap steps, so the work on each sentence is a handful of calls into C.
"""

import heapq
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec import Struct

from recentd.actors.compaction import digest_words as words
from recentd.actors.compaction.redaction import redacted
from recentd.actors.compaction.tokens import clip, count
from recentd.protocol.messages import read_packed
from recentd.protocol.messages.text import in_order, speaker
from recentd.protocol.messages.unfolding import unfolded
from recentd.protocol.unspaced import UNSPACED
from recentd.storage.records import Entry

# How much of a text is read, from its two ends.
_MESSAGE_CHARS = 64_000
_RESULT_CHARS = 400
_CALL_CHARS = 200
_SENTENCE_CHARS = 320
_DIRECTIVE_CHARS = 2_000
_END_SENTENCES = 2

_DIRECTIVE_WORDS = words.DIRECTIVE_HINTS | words.FOREIGN_DIRECTIVES

# The weight of a sentence, by its source. A model's memo weighs most, since it is already a summary.
_PERSON, _MEMO, _CALL, _ASSISTANT, _RESULT = 1.0, 2.0, 0.7, 0.55, 0.3
_DIRECTIVE_BONUS = 0.5  # added for a constraint or correction, however short; other sentences score below this
_QUESTION_FACTOR = 0.6
_RECENCY_BONUS = 0.3  # how much more the last sentence scores than the first
_REPEAT_FACTOR = 0.15  # the share of its score that a sentence keeps when its terms are all in chosen lines
_NEW_SHARE = 1 / 4  # of the room is for new messages, however good the old lines are
_MAX_MISSES = 6  # sentences that did not fit, after which the room counts as full

_UNSPACED_PAIRS = re.compile(f"[{UNSPACED}]{{2}}")
_NOT_A_WORD = re.compile(f"[{UNSPACED}\u00a0-\u00bf\u2000-\u303f\u30fb\uff00-\uff20\U0001f000-\U0001faff\ufe0f]+")
_FULL_STOP = re.compile(r"\. (?<!\b\w\. )(?<!\b[DMS][rst]\. )(?<!\bMrs\. )(?<!\bvs\. )(?<!\bNo\. )")
_OTHER_STOP = re.compile("[。！？।؟]+[”’」』》）]?")
_PIECE = re.compile(rf".{{1,{_SENTENCE_CHARS}}}(?:[ ，、]|$)|.{{{_SENTENCE_CHARS}}}")
_DATE = re.compile(r"\[\d{4}[\w -]{3,6}\]")
_HEADING = re.compile(_DATE.pattern + r"|#+ .{1,60}|\*\*[^*]{1,60}\*\*:?|[^:：]{1,40}[:：]")

_PUNCTUATION = string.punctuation.replace("_", "").encode()
_TO_WORDS = bytes.maketrans(
    string.ascii_uppercase.encode() + _PUNCTUATION, string.ascii_lowercase.encode() + b" " * len(_PUNCTUATION)
)
_TO_CHAR_CLASSES = bytes.maketrans((string.ascii_uppercase + string.digits).encode(), b"A" * 26 + b"0" * 10)


class _Line(Struct, gc=False):
    heading: str  # a date, or a heading of a model's memo
    label: str  # "user: ", or "" in a model's memo
    text: str
    weight: float
    terms: frozenset[bytes | str] = frozenset()
    directive: bool = False


def digest(previous: str, entries: Sequence[Entry], max_tokens: int, *, quick: bool = False) -> str:
    """The best of `previous` (a digest or a model's memo) and of `entries`, within `max_tokens`.

    A `quick` digest is made while a caller waits, and replaced later. It reads only how each reply begins and ends.
    """
    if max_tokens <= 0:
        return ""
    lines = list(_lines_of_memo(redacted(previous)))
    first_new = len(lines)
    lines += _lines_of_messages(entries, quick)
    ranked = _rank(lines)
    selection = _Selection(lines, max_tokens)
    if first_new:
        selection.fill([rank for rank in ranked if -rank[1] >= first_new], reserve=int(max_tokens * (1 - _NEW_SHARE)))
    selection.fill(ranked, reserve=0)
    if ranked and not selection.chosen:
        best = lines[-ranked[0][1]]
        return clip(best.label + best.text, max_tokens, "…")
    return selection.text()


def has_directive(text: str) -> bool:
    """Whether `text` seems to hold a rule or a correction. Of a long text, it reads the two ends."""
    text = _head_and_tail(text, _DIRECTIVE_CHARS).strip()
    if text.isascii() and _DIRECTIVE_WORDS.isdisjoint(_split_words(text)):
        return False
    return any(_is_directive(sentence, _terms(sentence)) for sentence in _sentences(text))


def _lines_of_memo(memo: str) -> Iterator[_Line]:
    heading, dated = "", False
    for line in memo.splitlines():
        line = line.strip()
        label, colon, text = line.partition(": ")
        if len(line) < 70 and not (dated and colon) and _HEADING.fullmatch(line):
            heading, dated = line, bool(_DATE.match(line))
        elif dated and colon:
            yield _Line(heading, label + colon, text, _weight(label))
        elif len(line) <= _SENTENCE_CHARS:
            yield _Line(heading, "", line, _MEMO)
        else:
            yield from (_Line(heading, "", sentence, _MEMO) for sentence in _sentences(line))


def _lines_of_messages(entries: Sequence[Entry], quick: bool) -> list[_Line]:
    lines: list[_Line] = []
    tools: dict[str, str] = {}
    for entry in entries:
        reading = unfolded(read_packed(entry.message))
        date, who = f"[{entry.time[:10]}]", _safe_name(speaker(reading))
        own_lines: list[_Line] = []
        results: list[_Line] = []
        if reading.text:
            label, weight = f"{who}: ", _weight(who)
            sentences = _sentences(_head_and_tail(reading.text, _MESSAGE_CHARS))
            if quick and weight == _ASSISTANT:
                del sentences[_END_SENTENCES:-_END_SENTENCES]
            own_lines += [_Line(date, label, text, weight) for text in sentences]
        for call in reading.calls:
            tools[call.id] = _safe_name(call.name)
            arguments = " ".join(_head_and_tail(call.arguments, _CALL_CHARS).split())
            own_lines.append(_Line(date, f"{who} called: ", f"{tools[call.id]}({arguments})", _CALL))
        for result in reading.results:
            label = f"{tools.get(result.call_id, 'tool')} returned: "
            results += [_Line(date, label, text, _RESULT) for text in _result_lines(result.text)]
        lines += in_order(reading, own_lines, results)
    return lines


def _weight(label: str) -> float:
    if label.endswith(" called"):
        return _CALL
    if label.endswith(" returned"):
        return _RESULT
    return _ASSISTANT if label == "assistant" else _PERSON


def _safe_name(name: str) -> str:
    """`name` without line breaks and colons, so that it cannot pass for another speaker's line."""
    return name[:64] if name.isidentifier() else " ".join(name[:64].replace(":", " ").split())


def _head_and_tail(text: str, max_chars: int) -> str:
    """What may be quoted of `text`: its two ends, without secrets."""
    if len(text) <= max_chars:
        return redacted(text)
    return f"{redacted(text, 0, max_chars * 2 // 3)}…\n…{redacted(text, -max_chars // 3)}"


def _result_lines(result: str) -> list[str]:
    """A tool's result as one line, or as its two ends: that is where errors and totals are."""
    return [" ".join(end.split()) for end in _head_and_tail(result, _RESULT_CHARS).split("…\n", 1)]


def _sentences(text: str) -> list[str]:
    text = _FULL_STOP.sub(".\n", text).replace("? ", "?\n").replace("! ", "!\n")
    if not text.isascii():
        text = _OTHER_STOP.sub(lambda stop: stop[0] + "\n", text)
    sentences = text.splitlines()
    if max(map(len, sentences)) > _SENTENCE_CHARS:
        sentences = [piece for sentence in sentences for piece in _PIECE.findall(sentence)]
    return [stripped for sentence in sentences if (stripped := sentence.strip())]


def _terms(text: str) -> frozenset[bytes | str]:
    """Words; and, for scripts without spaces, pairs of characters."""
    if text.isascii():
        return frozenset(_split_words(text))
    spaced = _split_words(_NOT_A_WORD.sub(" ", text.replace("’", "")).lower())
    return frozenset(spaced + _UNSPACED_PAIRS.findall(words.UNSPACED_FILLER.sub(" ", text)))


def _split_words(text: str) -> list[bytes]:
    return text.encode().translate(_TO_WORDS, b"'").split()


def _is_directive(text: str, terms: frozenset[bytes | str]) -> bool:
    if not terms.isdisjoint(words.DIRECTIVE_HINTS) and words.DIRECTIVE.search(text.lower().replace("’", "'")):
        return True
    if not terms.isdisjoint(words.FOREIGN_DIRECTIVES):
        return True
    return not text.isascii() and bool(words.UNSPACED_DIRECTIVE.search(text))


def _rank(lines: list[_Line]) -> list[tuple[float, int]]:
    """(-score, -index) for each line that has content, best first. Also sets each line's `terms` and `directive`."""
    latest: dict[tuple[str, frozenset[bytes | str]], int] = {}  # of repeated lines, the last is kept
    for index, line in enumerate(lines):
        terms = _terms(line.text)
        line.terms = terms - words.FILLER
        if not line.terms:
            continue
        line.directive = line.weight >= _PERSON and _is_directive(line.text, terms)
        latest[line.label, terms] = index

    # Whatever the language, a term that is in many sentences carries little information.
    max_uses = max(4, len(latest) // 12)
    uses = Counter(chain.from_iterable([lines[index].terms for index in latest.values()]))
    common = {term for term, times in uses.items() if times > max_uses}

    ranked = []
    for index in latest.values():
        line = lines[index]
        classes = line.text.encode().translate(_TO_CHAR_CLASSES)
        specifics = min(3, classes.count(b" A") - classes.count(b" A ") - classes.count(b" A'")) + 2 * (b"0" in classes)
        content = min(12, len(line.terms - common)) + 0.25 + specifics
        if content < 2 and line.weight == _ASSISTANT:
            continue
        score = line.weight * (content / (len(classes) + 40) ** 0.8 + _DIRECTIVE_BONUS * line.directive)
        score *= 1 + _RECENCY_BONUS * index / len(lines)
        ranked.append((-score * _QUESTION_FACTOR if line.text[-1] in "?？؟" else -score, -index))
    ranked.sort()
    return ranked


class _Selection:
    """Greedy selection, in which a line's score falls when chosen lines have the same terms."""

    def __init__(self, lines: list[_Line], room: int) -> None:
        self._lines = lines
        self._max_tokens = self._room = room
        self._chosen_terms: set[bytes | str] = set()
        self._headings = {""}
        self.chosen: set[int] = set()

    def fill(self, ranked: list[tuple[float, int]], *, reserve: int) -> None:
        """Chooses the best lines, and leaves `reserve` tokens unused."""
        heap = [(score, index, score) for score, index in ranked if -index not in self.chosen]  # sorted, so a heap
        misses = 0
        while heap and misses < _MAX_MISSES:
            _, index, score = heapq.heappop(heap)
            line = self._lines[-index]
            floor = 0.6 if line.directive else _REPEAT_FACTOR  # a correction repeats most of what it corrects
            current = score * max(floor, len(line.terms - self._chosen_terms) / len(line.terms))
            if heap and current > heap[0][0] * 0.9:
                heapq.heappush(heap, (current, index, score))
                continue
            cost = count(f"{line.label}{line.text}\n")
            if line.heading not in self._headings:
                cost += count(line.heading) + 1
            if cost > self._room - reserve:
                misses += 1
                continue
            self._room -= cost
            self._headings.add(line.heading)
            self._chosen_terms |= line.terms
            self.chosen.add(-index)

    def text(self) -> str:
        output, heading = [], ""
        for index in sorted(self.chosen):
            line = self._lines[index]
            if line.heading != heading:
                heading = line.heading
                output.append(heading)
            output.append(line.label + line.text)
        # The costs add up, unless a heading recurs (times need not be in order) or tokens merge across lines.
        return clip("\n".join(output), self._max_tokens)
