"""Whether an agent's context holds the identifiers that its next tool call uses, and the user's earlier messages.

What counts as an identifier is decided here, and shares nothing with the ledger's own idea of one.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from recentd.actors.compaction.tokens import count_message
from recentd.protocol import Client, Conversation
from recentd.protocol.messages import Reading, read
from recentd.scripts.bench.quality.measure import Figure, sliding_window, temporary_conversation, wait_for_summary
from recentd.scripts.transcripts import Transcript

_TOKEN = re.compile(r"\w[\w./@-]{3,}\w", re.ASCII)
_CODE = re.compile(r"[A-Za-z].*\d|\d.*[A-Za-z]|\d{4}-\d\d-\d\d")
_PATH = re.compile(r"/.*/|/.*\.\w+$")
_SYMBOL = re.compile(r"\w[_.]\w|[a-z][A-Z]")


def measure_agents(client: Client, transcripts: Sequence[Transcript], budget: int) -> list[Figure]:
    ids, symbols, said = Figure("Paths, ids and dates"), Figure("Names in code"), Figure("Earlier user messages")
    for transcript in transcripts:
        readings = [read(message) for message in transcript.messages]
        texts = [_text(reading) for reading in readings]
        with temporary_conversation(client, budget=budget) as chat:
            for at, window, context in _contexts(chat, transcript, readings, budget):
                ours, theirs = "\n".join(map(_text, context)), "\n".join(texts[index] for index in window)
                for token in _repeated_identifiers(readings[at:], texts[:at]):
                    figure = ids if _CODE.search(token) or _PATH.search(token) else symbols
                    figure.count(sliding=token in theirs, recentd=token in ours)
                # Only a user's message counts as holding one: "yes" is in many a tool result.
                ours, theirs = "\n".join(_said(context)), "\n".join(_said(readings[index] for index in window))
                for words in _said(readings[:at])[:-1]:
                    said.count(sliding=words in theirs, recentd=words in ours)
    return [ids, symbols, said]


def _contexts(
    chat: Conversation, transcript: Transcript, readings: Sequence[Reading], budget: int
) -> Iterator[tuple[int, list[int], list[Reading]]]:
    """Each turn of the model once the history is over budget: its index, the sliding window, and recentd's context."""
    tokens = [count_message(reading) for reading in readings]
    system = len(list(takewhile(lambda reading: reading.role == "system", readings)))
    sent = 0
    for at, reading in enumerate(readings):
        if reading.role != "assistant" or not at or readings[at - 1].item:
            continue
        context = chat.turn(transcript.messages[sent:at])
        sent = at
        wait_for_summary(chat)
        if sum(tokens[:at]) > budget:
            yield at, sliding_window(tokens[:at], system, budget), [read(message) for message in context.messages]


def _repeated_identifiers(following: Sequence[Reading], earlier: Sequence[str]) -> Iterator[str]:
    """The identifiers in the calls of the model's next turn that appeared earlier."""
    turn = takewhile(lambda item: item.item, following) if following[0].item else following[:1]
    for token in {token for item in turn for token in _TOKEN.findall(_arguments(item))}:
        named = _CODE.search(token) or _PATH.search(token) or _SYMBOL.search(token)
        if named and any(token in text for text in earlier):
            yield token


def _said(readings: Iterable[Reading]) -> list[str]:
    return [reading.text for reading in readings if reading.role == "user" and reading.text.strip()]


def _text(reading: Reading) -> str:
    return "\n".join([reading.text, *(result.text for result in reading.results), _arguments(reading)])


def _arguments(reading: Reading) -> str:
    texts = []
    for call in reading.calls:
        try:
            texts += _strings(json.loads(call.arguments))
        except ValueError:
            texts.append(call.arguments)
    return "\n".join(texts)


def _strings(value: object) -> list[str]:
    if isinstance(value, dict):
        return _strings(list(value.values()))
    if isinstance(value, list):
        return [text for element in value for text in _strings(element)]
    return [value] if isinstance(value, str) else []
