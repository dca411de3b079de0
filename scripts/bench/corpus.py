"""The text that is sent: cut from a transcript, or made up."""

import itertools
import random
from pathlib import Path

import attrs

from recentd.actors.compaction.tokens import encoding
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.text import plain_text
from recentd.scripts.transcripts import Unreadable, read_transcripts

USER_TOKENS = 60
ASSISTANT_TOKENS = 200

Turn = tuple[Message, ...]

_GENERATED_TOKENS = 260_000
_LEAST_TURNS = 8
_VOCABULARY = 40_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_STRIDE = 7_919  # a prime, so that conversations start far apart


@attrs.frozen
class Corpus:
    """A list of turns that repeats. Each conversation starts at a different offset."""

    ring: list[Turn]

    def turn(self, conversation: int, number: int) -> Turn:
        return self.ring[(conversation * _STRIDE + number) % len(self.ring)]

    def messages(self, conversation: int, turns: int, first: int = 0) -> list[Message]:
        return [message for number in range(first, first + turns) for message in self.turn(conversation, number)]


def head_start(conversation: int, turns: int) -> int:
    """From `turns` to twice that, spread evenly and unrelated to when each sends, so windows do not fill in step."""
    return turns + int(turns * (conversation * _GOLDEN_RATIO % 1))


def sized(transcript: Path | None, user: int = USER_TOKENS, assistant: int = ASSISTANT_TOKENS) -> Corpus:
    """Turns of a user's and an assistant's message, of these many tokens."""
    size = user + assistant
    if transcript:
        texts = (plain_text(read(message)) for message in _dialogue(transcript))
        tokens = [token for text in texts for token in _encoded(text + "\n")]
        if len(tokens) < size:
            raise Unreadable(f"{transcript}: it has {len(tokens)} tokens of text, and one turn takes {size}")
    else:
        tokens = _prose(max(_GENERATED_TOKENS, _LEAST_TURNS * size))

    def message(role: str, start: int, length: int) -> Message:
        return {"role": role, "content": encoding().decode(tokens[start : start + length], errors="ignore")}

    starts = range(0, len(tokens) - size + 1, size)
    return Corpus([(message("user", at, user), message("assistant", at + user, assistant)) for at in starts])


def replayed(transcript: Path) -> Corpus:
    """The transcript's own messages. A turn ends where an application would call its model."""
    turns: list[list[Message]] = []
    previous = None
    for message in _dialogue(transcript):
        role = read(message).role
        if not turns or role == "assistant" != previous:
            turns.append([])
        turns[-1].append(message)
        previous = role
    if not turns:
        raise Unreadable(f"{transcript}: it holds no dialogue")
    return Corpus([tuple(turn) for turn in turns])


def _dialogue(transcript: Path) -> list[Message]:
    conversations = read_transcripts([transcript])
    return [message for each in conversations for message in each.messages if read(message).role != "system"]


def _encoded(text: str) -> list[int]:
    piece = 16_384  # tiktoken fails on very long runs of one character
    return [token for at in range(0, len(text), piece) for token in encoding().encode_ordinary(text[at : at + piece])]


def _prose(length: int) -> list[int]:
    """Sentences of real words at the frequencies of real text (Zipf's law), with an identifier now and then."""
    spelled = ((token, encoding().decode_single_token_bytes(token)) for token in range(_VOCABULARY))
    words = [token for token, word in spelled if word[:1] == b" " and word[1:].isalpha() and word.islower()]
    chance = random.Random(0)
    weights = list(itertools.accumulate(1 / rank for rank in range(2, len(words) + 2)))
    stop = _encoded(".")
    tokens: list[int] = []
    while len(tokens) < length:
        tokens += chance.choices(words, cum_weights=weights, k=chance.randint(6, 24))
        tokens += _encoded(f" ord_{chance.randrange(100_000)}.") if chance.random() < 0.05 else stop
    return tokens
