"""The ledger: the exact identifiers of messages that have left the window, chosen without a model."""

import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from recentd.actors.compaction.identifiers import MAX_JSON_CHARS, find_identifiers, json_values, shape, spaced_paths
from recentd.actors.compaction.redaction import redacted
from recentd.actors.compaction.tokens import count
from recentd.protocol.messages import read_packed
from recentd.protocol.messages.unfolding import unfolded
from recentd.storage.records import Entry, Identifier

# The weight of one mention, by where it is.
IN_CALL = 8.0
FROM_USER = 6.0
FROM_ASSISTANT = 2.0
IN_RESULT = 1.0

HALF_LIFE = 20  # the age, in messages, at which a mention has half its weight

# How much one update reads, newest first. Identifiers in older text would rank too low to be kept.
MAX_MESSAGES = 2_000
MAX_CHARS = 512 * 1024
MAX_TEXT_CHARS = 64 * 1024

_WORD_CHARS = string.ascii_letters + string.digits + "_-.@+/\\"


def ledger_tokens(room: int) -> int:
    """A tenth of the room, or up to a sixth of a small room: any task needs a few dozen identifiers."""
    return max(room // 10, min(room // 6, 256))


def update_ledger(ledger: Sequence[Identifier], leaving: Sequence[Entry], max_tokens: int) -> tuple[Identifier, ...]:
    """The best of `ledger` and of the identifiers in `leaving`, best first. An entry may be given more than once."""
    known = {line.text: line for line in ledger}
    for seq, text, weight in _mentions(leaving):
        if (line := known.get(text)) is None:
            known[text] = Identifier(text, seq, seq, weight, 0)
        else:
            known[text] = Identifier(
                text, min(line.first, seq), max(line.last, seq), max(line.weight, weight), line.tokens
            )
    now = max((line.last for line in known.values()), default=0)

    def rank(line: Identifier) -> tuple[float, str]:
        return -line.weight / (HALF_LIFE + now - line.last) / len(line.text) ** 0.5, line.text

    return _best_that_fit(sorted(known.values(), key=rank), max_tokens)


def rewind_ledger(ledger: Sequence[Identifier], seq: int) -> tuple[Identifier, ...]:
    """The ledger when only messages `1..seq` are left."""
    return tuple(replace(line, last=min(line.last, seq)) for line in ledger if line.first <= seq)


def redact_ledger(ledger: Sequence[Identifier], entry_at: Callable[[int], Entry]) -> tuple[Identifier, ...]:
    """Removes secrets from a ledger that was stored unredacted. Only its message shows that a word is a password."""
    allowed = {text for seq in {line.first for line in ledger} for _, text, _ in _mentions([entry_at(seq)])}
    return tuple(line for line in ledger if line.text in allowed)


def ledger_text(ledger: Sequence[Identifier]) -> str:
    return " ".join(line.text for line in ledger)


def _mentions(leaving: Sequence[Entry]) -> Iterator[tuple[int, str, float]]:
    chars_left = MAX_CHARS
    for entry in sorted(leaving, key=lambda entry: -entry.seq)[:MAX_MESSAGES]:
        for text, weight in _sources(entry):
            chars_left -= len(text)
            if found := find_identifiers(text) | (spaced_paths(text) if weight == IN_CALL else {}):
                # One of many similar identifiers, as in a listing, matters less than a unique one.
                shapes = [shape(name) for name in found]
                similar = Counter(shapes)
                for (name, kind_weight), name_shape in zip(found.items(), shapes, strict=True):
                    yield entry.seq, name, weight * kind_weight / similar[name_shape] ** 0.5
            if chars_left <= 0:
                return


def _sources(entry: Entry) -> Iterator[tuple[str, float]]:
    reading = unfolded(read_packed(entry.message))
    for call in reading.calls:
        yield _values(call.arguments), IN_CALL
    if reading.text:
        yield _head_and_tail(reading.text), FROM_ASSISTANT if reading.role == "assistant" else FROM_USER
    for result in reading.results:
        yield _values(result.text), IN_RESULT


def _values(text: str) -> str:
    """The values in JSON `text`. It is redacted first, while field names show what is secret, and again unescaped."""
    if len(text) > MAX_JSON_CHARS:
        return _head_and_tail(text)
    values = json_values(redacted(text))
    return _head_and_tail(values) if "\\" in text or len(values) > MAX_TEXT_CHARS else values


def _head_and_tail(text: str) -> str:
    """`text` without secrets. Of a long one, the head and tail, without the words that were cut in two."""
    if len(text) <= MAX_TEXT_CHARS:
        return redacted(text)
    half = MAX_TEXT_CHARS // 2
    return f"{redacted(text, 0, half).rstrip(_WORD_CHARS)} {redacted(text, -half).lstrip(_WORD_CHARS)}"


def _best_that_fit(ranked: Sequence[Identifier], max_tokens: int) -> tuple[Identifier, ...]:
    kept: list[Identifier] = []
    tokens_left, misses = max_tokens, 0
    for line in ranked:
        # No token spans the space between two lines, so their counts add up.
        tokens = line.tokens or count(" " + line.text)
        cost = tokens if kept else max(tokens, count(line.text))
        if cost <= tokens_left:
            tokens_left -= cost
            kept.append(line if line.tokens else Identifier(line.text, line.first, line.last, line.weight, tokens))
        elif (misses := misses + 1) > 8:
            break
    return tuple(kept)
