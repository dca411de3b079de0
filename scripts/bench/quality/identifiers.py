"""Whether the identifiers that an agent's next tool call uses are in its context.

What counts as an identifier is decided here, and shares nothing with the ledger's own idea of one.
"""

import json
import re
from collections.abc import Iterator, Sequence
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


def measure_identifiers(client: Client, transcripts: Sequence[Transcript], budget: int) -> list[Figure]:
    ids, symbols = Figure("Paths, ids and dates"), Figure("Names in code")
    for transcript in transcripts:
        with temporary_conversation(client, budget=budget) as chat:
            for token, sliding, recentd in _uses(chat, transcript, budget):
                figure = ids if _CODE.search(token) or _PATH.search(token) else symbols
                figure.count(sliding=sliding, recentd=recentd)
    return [ids, symbols]


def _uses(chat: Conversation, transcript: Transcript, budget: int) -> Iterator[tuple[str, bool, bool]]:
    """Each identifier that a call repeats once the history is over budget, and whether either context held it."""
    readings = [read(message) for message in transcript.messages]
    tokens = [count_message(reading) for reading in readings]
    texts = [_text(reading) for reading in readings]
    system = len(list(takewhile(lambda reading: reading.role == "system", readings)))
    sent = 0
    for at, reading in enumerate(readings):
        if reading.role != "assistant" or not at or readings[at - 1].item:
            continue
        context = chat.turn(transcript.messages[sent:at])
        sent = at
        wait_for_summary(chat)
        if sum(tokens[:at]) <= budget:
            continue
        turn = takewhile(lambda item: item.item, readings[at:]) if reading.item else [reading]
        ours = "\n".join(_text(read(message)) for message in context.messages)
        theirs = "\n".join(texts[index] for index in sliding_window(tokens[:at], system, budget))
        for token in {token for item in turn for token in _TOKEN.findall(_arguments(item))}:
            named = _CODE.search(token) or _PATH.search(token) or _SYMBOL.search(token)
            if named and any(token in text for text in texts[:at]):
                yield token, token in theirs, token in ours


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
