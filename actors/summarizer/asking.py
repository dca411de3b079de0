"""Getting one summary from the model: wait at the gate, send the request, and check the reply."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import attrs
import trio

from recentd.actors.compaction.redaction import redacted
from recentd.actors.compaction.tokens import count
from recentd.actors.llm.errors import EndpointFault, InputFault, ModelError, TooLong
from recentd.actors.llm.provider import Completion, Provider
from recentd.actors.runtime.threads import compute
from recentd.actors.summarizer.checks import Rejected, shows_reasoning, summary_in
from recentd.actors.summarizer.interface import JobProgress
from recentd.actors.summarizer.limits import SMALLEST_INPUT, Limits
from recentd.actors.summarizer.prompts import Prompt
from recentd.actors.summarizer.segments import speakers_in

T = TypeVar("T")

_REPLY_COST_FACTOR = 8  # a byte of a reply takes this many times the work of a byte of a message
_COMMON_WINDOWS = (2_048, 4_096, 8_192, 16_384, 32_768)  # a reported input of one of these sizes was truncated
_MIN_READ_SHARE = 0.65  # a reported input below this share of our count was truncated; no tokenizer saves so much
_SMALLEST_WINDOW = 256  # a reported prompt size below this is a placeholder
_FAILURES = {
    "cut_off": "the reply was cut off at the output limit",
    "refused": "the model refused",
    "other": "the reply did not finish normally",
}


class Overflow(TooLong):
    """A request of `tokens` did not fit."""

    def __init__(self, cause: TooLong, tokens: int) -> None:
        super().__init__(str(cause))
        self.tokens = tokens


class BadSummary(InputFault):
    """The model answered, but not with a summary."""


@attrs.frozen
class SummaryRequester:
    provider: Provider
    limits: Limits
    timeout: float

    async def ask(self, prompt: Prompt, work: JobProgress, input_limit: int, queued: set[trio.CancelScope]) -> str:
        """A summary of any length. While a request waits at the gate, its cancel scope is in `queued`."""
        try:
            while True:
                room = self.limits.reasoning_room
                # Allow twice the summary, so that a long one ends and can be shortened. Some servers count this
                # toward their window, so the room for reasoning shrinks with the input limit.
                output = max(2 * prompt.summary_tokens, prompt.summary_tokens + 256)
                output += room * input_limit // self.limits.configured
                completion = await self._request(prompt, output, work, queued)
                work.usage.add(completion.usage)
                _check_window(prompt, output, completion)
                self.limits.note_accepted(prompt.tokens)
                if not (_spent_on_reasoning(completion) and self.limits.more_reasoning_room(room)):
                    return await compute_on_reply(completion.text, partial(_summary_of, completion, prompt))
        except TooLong as fault:
            raise Overflow(fault, prompt.tokens) from None

    async def _request(
        self, prompt: Prompt, output_tokens: int, work: JobProgress, queued: set[trio.CancelScope]
    ) -> Completion:
        with trio.CancelScope() as scope:
            queued.add(scope)
            async with work.gate():
                queued.discard(scope)
                with trio.move_on_after(self.timeout):
                    completion = await self.provider.complete(prompt.system, prompt.user, output_tokens)
                    if completion.ending == "aborted":
                        work.usage.add(completion.usage)
                        raise EndpointFault("the server gave up in the middle of its reply")
                    return completion
                raise EndpointFault(f"no whole reply within {self.timeout:g} s (--llm-timeout)")
        raise ModelError("the request was withdrawn")


async def compute_on_reply(text: str, work: Callable[[], T]) -> T:
    """Runs `work` over a model's `text`, off the event loop if that is long."""
    return await compute(len(text) * _REPLY_COST_FACTOR, work)


def _check_window(prompt: Prompt, output_tokens: int, completion: Completion) -> None:
    """Raises TooLong for the overflows that come with status 200."""
    cut_early = completion.ending == "cut_off" and 0 < completion.usage.output < 0.9 * output_tokens
    if completion.ending == "window_full" or (cut_early and prompt.tokens > SMALLEST_INPUT):
        raise TooLong("the model's window filled up before its reply ended")
    read = completion.usage.input
    at_window = any(abs(read - window) <= 4 for window in _COMMON_WINDOWS)
    if at_window or _SMALLEST_WINDOW <= read < _MIN_READ_SHARE * prompt.tokens:
        sent = count(prompt.system) + count(prompt.user)  # `tokens` is only an upper bound
        if sent > SMALLEST_INPUT and (read < _MIN_READ_SHARE * sent or (at_window and read < sent)):
            raise TooLong(f"the server silently cut the request: it read {read} of about {sent} tokens")


def _spent_on_reasoning(completion: Completion) -> bool:
    return completion.ending == "cut_off" and (completion.reasoned or shows_reasoning(completion.text))


def _summary_of(completion: Completion, prompt: Prompt) -> str:
    if completion.ending != "finished":
        raise BadSummary(_FAILURES[completion.ending])
    try:
        return redacted(summary_in(completion.text, speakers_in(prompt.user)))
    except Rejected as reason:
        raise BadSummary(str(reason)) from None
