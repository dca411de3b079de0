"""Whether all the evidence for a LoCoMo question is in the context, verbatim, when the question is the `query`."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import groupby
from pathlib import Path
from time import sleep
from typing import Any

import click
import msgspec
from msgspec import Struct

from recentd.actors.compaction.tokens import count_message
from recentd.protocol import Client, Conversation
from recentd.protocol.messages import Message, read
from recentd.scripts.bench.quality.measure import Figure, sliding_window, temporary_conversation, wait_for_summary
from recentd.scripts.transcripts import Unreadable

# Category 5 asks about what was never said, so it has no evidence to find.
CATEGORIES = {4: "single-hop", 2: "temporal", 1: "multi-hop", 3: "open-domain"}

_FAILED_EMBEDDINGS = 3
_TURN_ID = re.compile(r"D\d+:\d+")


class _Turn(Struct):
    speaker: str
    dia_id: str
    text: str
    blip_caption: str | None = None


class _Question(Struct):
    question: str
    category: int
    evidence: list[str] = []


class _Published(Struct):
    conversation: dict[str, Any]
    qa: list[_Question]


class Question(Struct):
    text: str
    category: int
    evidence: list[int]  # indexes of messages


class Sample(Struct):
    messages: list[Message]
    times: list[str]
    questions: list[Question]


def read_locomo(path: Path) -> list[Sample]:
    """Reads LoCoMo as it is published, in `locomo10.json`."""
    try:
        return [_sample(published) for published in msgspec.json.decode(path.read_bytes(), type=list[_Published])]
    except (msgspec.DecodeError, KeyError, TypeError, ValueError) as error:
        raise Unreadable(f"{path} is not in LoCoMo's published shape: {error}") from None


def measure_recall(client: Client, samples: Sequence[Sample], budget: int, *, by_owner: bool) -> list[Figure]:
    """With `by_owner`, each sitting is a conversation of its own, and the questions are asked in a new one."""
    overall = Figure("All of a question's evidence")
    by_category = {category: Figure(f"  {name}") for category, name in CATEGORIES.items()}
    for sample in samples:
        tokens = [count_message(read(message)) for message in sample.messages]
        window = set() if by_owner else set(sliding_window(tokens, 0, budget))
        with ExitStack() as stack:
            with _until_embedded(client, len(sample.messages)):
                chat = (_as_sittings if by_owner else _as_one)(stack, client, sample, budget)
            for question in sample.questions:
                context = "\n".join(read(message).text for message in chat.context(query=question.text).messages)
                present = all(sample.messages[index]["content"] in context for index in question.evidence)
                for figure in overall, by_category[question.category]:
                    figure.count(sliding=window.issuperset(question.evidence), recentd=present)
    return [overall, *by_category.values()]


def _as_one(stack: ExitStack, client: Client, sample: Sample, budget: int) -> Conversation:
    chat = stack.enter_context(temporary_conversation(client, budget=budget))
    for message, time in zip(sample.messages, sample.times, strict=True):
        chat.append(message, times=[time])
        wait_for_summary(chat)
    return chat


def _as_sittings(stack: ExitStack, client: Client, sample: Sample, budget: int) -> Conversation:
    owner = uuid.uuid4().hex
    for time, turns in groupby(zip(sample.messages, sample.times, strict=True), key=lambda turn: turn[1]):
        messages = [message for message, _ in turns]
        sitting = stack.enter_context(temporary_conversation(client, budget=budget, owner=owner))
        sitting.append(messages, times=[time] * len(messages))
    return stack.enter_context(temporary_conversation(client, budget=budget, owner=owner))


@contextmanager
def _until_embedded(client: Client, messages: int) -> Iterator[None]:
    """On leaving, waits until the daemon has embedded that many more messages, if it embeds any."""
    before = client.status().counters
    yield
    while "embedded_messages" in before:
        counters = client.status().counters
        if counters["embedded_messages"] >= before["embedded_messages"] + messages:
            return
        if counters["failed_embeddings"] > before["failed_embeddings"] + _FAILED_EMBEDDINGS:
            raise click.ClickException("the embeddings endpoint keeps failing; check --embed-url and --embed-model")
        sleep(0.1)


def _sample(published: _Published) -> Sample:
    conversation = published.conversation
    sample = Sample([], [], [])
    index_of: dict[str, int] = {}
    sessions = sorted(int(key[8:]) for key in conversation if re.fullmatch(r"session_\d+", key))
    for session in sessions:
        time = datetime.strptime(conversation[f"session_{session}_date_time"], "%I:%M %p on %d %B, %Y")
        for turn in msgspec.convert(conversation[f"session_{session}"], list[_Turn]):
            index_of[turn.dia_id] = len(sample.messages)
            role = "user" if turn.speaker == conversation["speaker_a"] else "assistant"
            photo = f" [shares a photo: {turn.blip_caption}]" if turn.blip_caption else ""
            sample.messages.append({"role": role, "name": turn.speaker, "content": turn.text + photo})
            sample.times.append(time.isoformat())
    for question in published.qa:
        # A few labels join several turns in one string, or name a turn that does not exist.
        evidence = [index_of[turn] for turn in _TURN_ID.findall(" ".join(question.evidence)) if turn in index_of]
        if evidence and question.category in CATEGORIES:
            sample.questions.append(Question(question.question, question.category, evidence))
    return sample
