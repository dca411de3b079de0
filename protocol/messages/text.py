"""A message as plain text, for the places where it is quoted and not replayed."""

from typing import TypeVar

from recentd.protocol.messages.reading import Reading
from recentd.protocol.messages.unfolding import unfolded

_Line = TypeVar("_Line")


def speaker(reading: Reading) -> str:
    return reading.name or reading.role


def plain_text(reading: Reading) -> str:
    """The results, text, media placeholders and calls of a message. Thinking is left out."""
    reading = unfolded(reading)
    lines = [reading.text, *(media.placeholder for media in reading.media)]
    lines += [f"{call.name}({call.arguments})" for call in reading.calls]
    lines = in_order(reading, lines, [result.text for result in reading.results])
    return "\n".join(filter(None, lines))


def in_order(reading: Reading, said: list[_Line], results: list[_Line]) -> list[_Line]:
    """Results open a message, except those of hosted tools, which follow their calls."""
    return said + results if reading.role == "assistant" else results + said
