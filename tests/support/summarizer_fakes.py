"""Assignments for a summariser, and a provider with scripted replies."""

import contextlib
import inspect

import msgspec

from recentd.actors.compaction.tokens import count
from recentd.actors.llm.provider import Completion
from recentd.actors.summarizer.interface import JobProgress, SummaryInput
from recentd.actors.summarizer.model import ModelSummarizer
from recentd.protocol.replies import Usage
from tests.support.shapes import alternating, assistant
from tests.support.shapes import user as user
from tests.support.stored_chat import entry

NOW = "2027-01-04T10:00:00Z"


def tool_round(name, arguments, result):
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return [assistant(None, tool_calls=[call]), {"role": "tool", "tool_call_id": "c1", "content": result}]


def entries(messages, time=NOW):
    return [entry(seq, message, time) for seq, message in enumerate(messages, 1)]


def numbered(total, words=100):
    """Messages of about `words` tokens, each with a mark of its own: #0#, #1# and so on."""
    return alternating(f"#{n}#" + " word" * words for n in range(total))


def assignment(messages=None, *, memo="", task="", max_tokens=500, **fields):
    return SummaryInput(memo, task, entries(numbered(2) if messages is None else messages), max_tokens, NOW, **fields)


def summarizer_of(model, input_tokens=8_000):
    return ModelSummarizer(model, input_tokens=input_tokens, timeout=120)


def ungated():
    return JobProgress(contextlib.nullcontext)


def tagged(text):
    return Completion(f"<summary>{text}</summary>", usage=Usage(10, 5))


class Asked(msgspec.Struct):
    system: str
    user: str
    output_tokens: int

    @property
    def tokens(self):
        return count(self.system) + count(self.user) + 11

    @property
    def kind(self):
        if self.system.startswith("You keep the memo"):
            return "memo"
        return "part" if self.system.startswith("You take notes") else "shorten"


class Scripted:
    """A provider that gives its replies in turn, and then the last for ever.

    A reply is a Completion, an exception, or a function of the request that gives or raises one.
    """

    description = "scripted"

    def __init__(self, *replies):
        self.replies = list(replies) or [tagged("A memo.")]
        self.asked = []

    async def complete(self, system, user, output_tokens):
        self.asked.append(asked := Asked(system, user, output_tokens))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        reply = reply(asked) if callable(reply) else reply
        reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        return reply

    def kinds(self):
        return [asked.kind for asked in self.asked]
