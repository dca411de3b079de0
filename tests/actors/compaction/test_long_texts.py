"""A message with megabytes of text is read without decoding that text whole, and nothing about it may differ."""

import random

import pytest

from recentd.actors.compaction.intake import checked
from recentd.actors.compaction.rounds import item_from, pack
from recentd.actors.compaction.tokens import count_message
from recentd.protocol import BadRequest
from recentd.protocol.messages import read
from recentd.protocol.messages.abridging import LONG_BYTES, abridged
from recentd.storage.records import Entry
from recentd.storage.search.corpus import analyze
from recentd.storage.search.terms import text_terms
from tests.support.shapes import Anthropic, Bedrock, Chat, Gemini, Ollama, Responses, Vercel, prose, user

TIME = "2027-01-02T15:04:05Z"
_chance = random.Random(0)
LONG = "".join(f'{prose(_chance, 80)} "🙂" w{number}\n' for number in range(2_400))
assert len(LONG.encode()) > LONG_BYTES + 10_000


@pytest.mark.parametrize("shape", [Chat, Anthropic, Responses, Gemini, Bedrock, Vercel, Ollama])
def test_it_is_counted_and_read_like_a_short_one(shape):
    said = shape().user(LONG, image=True)
    assert bytes(abridged(pack(said)).text) == LONG.encode()
    for message in (
        said,
        *shape().results([("a", "ok"), ("b", LONG)], image=True),
        *shape().reply("Well.", [("c", {"text": LONG})]),
        *shape().reply("Well.", thinking=LONG, seal="s"),
    ):
        reading, packed = read(message), pack(message)
        assert checked(packed, 0, 1, TIME) == item_from(
            Entry(1, TIME, count_message(reading), packed), message, reading
        )


def test_every_word_of_it_is_indexed():
    _, pieces = analyze(Entry(1, TIME, 1, pack(user(LONG))), shared=False)
    assert set().union(*pieces) >= text_terms(LONG)


@pytest.mark.parametrize("text", [LONG, f"start{' ' * 3_000_000}end"], ids=["prose", "long tokens"])
def test_its_two_ends_are_shown(chat, text):
    chat.configure(budget=4_000)
    [shown] = chat.turn(user(text)).messages
    head, tail = shown["content"].split("\n[… clipped; message seq 1 has it all …]\n")
    assert text.startswith(head) and text.endswith(tail) and len(tail) > 1_000


@pytest.mark.parametrize(
    "packed",
    [
        pack(user(LONG)).replace(b"w1200", b"w12\xff0"),
        pack(user(LONG + "é"))[:-2] + b"e\xc3",
        b"\x83\xa4role\xa1\xff" + pack(user(LONG))[1:],
        pack(user(LONG, name=b"bytes")),
        pack(user(LONG) | {1: 2}),
        pack(LONG),
        pack([LONG]),
    ],
    ids=["bad middle", "bad end", "bad repeated key", "bytes", "number as key", "text", "list"],
)
def test_a_fault_anywhere_in_it_is_refused(packed):
    with pytest.raises(BadRequest, match=r"messages\[0\]"):
        checked(packed, 0, 1, TIME)
