"""Runs the providers' rules over a context or a request, with the rules that belong to no one provider."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import Any

from recentd.protocol.messages.reading import Media
from recentd.scripts.testing.validator.anthropic import Anthropic
from recentd.scripts.testing.validator.bedrock import Bedrock
from recentd.scripts.testing.validator.counting import count_message, count_value, pieces
from recentd.scripts.testing.validator.gemini import Gemini
from recentd.scripts.testing.validator.ollama import Ollama
from recentd.scripts.testing.validator.openai_chat import Chat, FunctionCalling
from recentd.scripts.testing.validator.openai_responses import Responses
from recentd.scripts.testing.validator.rules import COMPACTION, Message, Rules, is_blank, is_system, objects
from recentd.scripts.testing.validator.vercel import Vercel

_PROVIDERS = (Chat, FunctionCalling, Responses, Anthropic, Gemini, Bedrock, Vercel, Ollama)
_APIS: dict[str, type[Rules]] = {"openai": Chat, "responses": Responses, "anthropic": Anthropic}
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "parts", "images", "audio")
_PAYLOAD_FIELDS = ("data", "base64", "bytes", "url", "image_url", "image", "file_data")


class Validator:
    """Checks the contexts of one conversation. One that extends the previous one costs only what it adds."""

    def __init__(self, history: Sequence[Message] = ()) -> None:
        self._history = history
        self._system = list(takewhile(is_system, history))
        self._start_over()
        shapes = [rules for rules in self._rules if any(map(rules.recognises, history))]
        self._native = shapes if len(shapes) == 1 else []  # no provider takes a history that mixes them
        leading = list(takewhile(_may_lead, history))
        self._inherited = {fault for message in leading for fault in self._own_faults(None, message)}
        for previous, message in pairwise([{}, *history[len(leading) :]]):
            self._inherited.update(self._own_faults(previous, message))
        self._changes = [(at, each) for at, each in enumerate(history) if self._apply_effects(each, {})]

    def faults(self, context: Sequence[Message], budget: int | None = None, *, sent: int | None = None) -> list[str]:
        """Why a provider would refuse or misread `context`; empty if none would. Its last round may be open.

        `sent` is how many of the history's messages the context stands for; by default, all.
        """
        if list(context[: len(self._seen)]) != self._seen:
            self._start_over()
        for message in context[len(self._seen) :]:
            self._faults += [f"message {len(self._seen)}: {fault}" for fault in self._next_faults(message)]
            unread = [value for rules in self._rules for value in rules.unread(message)]
            self.tokens += count_message(message) - count_value(unread) + (0 if self._seen else 3)
            self._apply_effects(message, self._effects)
            self._seen.append(message)
        found = [*self._faults, *(fault for rules in self._rules for fault in rules.final_faults())]
        found += self._lost_effects(len(self._history) if sent is None else sent)
        if budget is not None and self.tokens > budget:
            found.append(f"{self.tokens} tokens are over the budget of {budget}")
        return found

    def _start_over(self) -> None:
        self.tokens = 0  # of the last context
        self._rules = [provider(self._history) for provider in _PROVIDERS]
        self._seen: list[Message] = []
        self._faults: list[str] = []
        self._effects: dict[str, object] = {}
        self._previous: Message = {}  # empty within the system prompt

    def _next_faults(self, message: Message) -> Iterator[str]:
        at = len(self._seen)
        if at < len(self._system) and message != self._system[at]:
            yield "the system prompt is not first and exact"
        leading = not self._previous and _may_lead(message)
        own = self._own_faults(None if leading else self._previous, message)
        yield from (fault for fault in own if fault not in self._inherited)
        for rules in self._rules:
            yield from rules.next_faults(message)
        self._previous = {} if leading else message

    def _own_faults(self, previous: Message | None, message: Message) -> Iterator[str]:
        """The kinds of fault that are the application's if its history has them. None marks the system prompt."""
        role = message.get("role")
        said = not is_blank(message.get("content")) or any(map(message.get, _IN_PLACE_OF_CONTENT))
        if role in ("user", "assistant") and not said and "parts" not in message:
            yield "its content is empty"
        if any(_is_cut(piece.part) for piece in pieces(message) if isinstance(piece, Media)):
            yield "a medium's data is cut"
        for rules in self._rules:
            yield from rules.message_faults(message)
        if previous is not None:
            if not previous and role != "user":
                yield "the first message after the system prompt is not a user's"
            for rules in self._native:
                yield from rules.native_faults(previous, message)

    def _apply_effects(self, message: Message, effects: dict[str, object]) -> bool:
        changes = [change for rules in self._rules for change in rules.effects(message)]
        for name, value in changes:
            if name == COMPACTION:
                effects.clear()
            effects[name] = value
        return bool(changes)

    def _lost_effects(self, sent: int) -> Iterator[str]:
        wanted: dict[str, object] = {}
        for _, message in takewhile(lambda change: change[0] < sent, self._changes):
            self._apply_effects(message, wanted)
        for name, value in wanted.items():
            if self._effects.get(name) != value:
                yield f"{name} is not as the history left it"


def request_faults(api: str, body: Message) -> Iterator[str]:
    """Why `api` would refuse a whole request, whose last round may not be open."""
    messages = objects(body.get("messages", body.get("input")))
    rules = _APIS[api](messages, request=True)
    if isinstance(rules, Anthropic):
        marked = [body, *objects(body.get("system")), *objects(body.get("tools"))]
        rules.cache_marks += sum(bool(each.get("cache_control")) for each in marked)
        if messages and messages[0].get("role") != "user":
            yield "messages.0: the first message is not a user's"
    for at, (previous, message) in enumerate(pairwise([{}, *messages])):
        found = [*rules.message_faults(message), *rules.native_faults(previous, message), *rules.next_faults(message)]
        yield from (f"messages.{at}: {fault}" for fault in found)
    yield from rules.final_faults()


def _may_lead(message: Message) -> bool:
    return is_system(message) or message.get("type") == "compaction"


def _is_cut(value: Any) -> bool:
    """Base64 and URLs hold no spaces, and any marker of a cut does."""
    return isinstance(value, dict) and any(
        field in _PAYLOAD_FIELDS and " " in inner if isinstance(inner, str) else _is_cut(inner)
        for field, inner in value.items()
    )
