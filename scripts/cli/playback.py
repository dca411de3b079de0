"""Sends a transcript to the daemon turn by turn, as an application would."""

import time
from collections.abc import Iterator
from typing import Any

import attrs

from recentd.protocol import Context, Conversation
from recentd.protocol.messages import Message, read
from recentd.scripts.transcripts import Transcript


@attrs.frozen
class Turn:
    context: Context
    seconds: float
    extends: bool | None  # whether this context starts with the previous one; None for the first
    provider_tokens: int | None  # the recorded count, while it is for this very context


def play(chat: Conversation, transcript: Transcript, *, calibrate: bool = False) -> Iterator[Turn]:
    """Asks for a context wherever a model was called. With `calibrate`, reports the recorded counts."""
    messages, times = transcript.messages, transcript.times
    if transcript.memos and transcript.memos[0].covered == 0:
        chat.compact(summary=transcript.memos[0].text, covered=0)
    pins = sorted(transcript.pins, reverse=True)
    sent, report, whole = 0, None, bool(transcript.input_tokens)
    previous: list[Any] | None = None
    for call in model_calls(messages):
        began = time.perf_counter()
        context = chat.turn(messages[sent:call], times=times and times[sent:call], input_tokens=report)
        seconds, sent = time.perf_counter() - began, call
        extends = None if previous is None else context.messages[: len(previous)] == previous
        previous = context.messages
        # The provider counted the whole history, so its figure says nothing of a window that has stepped.
        whole = whole and (len(previous) >= call if extends is None else extends)
        recorded = transcript.input_tokens[call] if whole and transcript.input_tokens else None
        report = recorded if calibrate else None
        yield Turn(context, seconds, extends, recorded)
        while pins and pins[-1] <= sent:
            chat.pin(pins.pop())
    if sent < len(messages):
        chat.append(messages[sent:], times=times and times[sent:], input_tokens=report)


def model_calls(messages: list[Message]) -> Iterator[int]:
    """The indexes where a model's turn begins. A Responses turn is several items in a row."""
    within_turn = False
    for index, reading in enumerate(map(read, messages)):
        if reading.role == "assistant" and index and not within_turn:
            yield index
        within_turn = reading.role == "assistant" and reading.item
