"""A provider on loopback HTTP that refuses what OpenAI and Anthropic refuse. It is scripted like the fake model.

    with StrictProvider(window=8_000) as provider:      # `provider.url` for OpenAI, `provider.origin` for Anthropic
        provider.script(Reply(thinking="Hm.", calls=(ToolCall("ls"),)), Reply(text="Done."))
        ...
        assert provider.refusals == []

A refused request is recorded, and uses up no scripted reply. `python -m recentd.scripts.testing.strict_provider` prints
its URL, and `/control` works as it does for the fake model.
"""

import json
import math
from collections.abc import Collection, Iterator
from itertools import pairwise
from urllib.parse import urlsplit

import click
import h11

from recentd.scripts.fake_llm import Behaviour, FakeLLM, serve_until_interrupted
from recentd.scripts.testing.fake_replies import Received, Reply, ToolCall, error_body, parse_request
from recentd.scripts.testing.strict_signatures import AFTER_REASONING, first_unbound_thinking
from recentd.scripts.testing.validator import count_message, request_faults

__all__ = ["Received", "Reply", "StrictProvider", "ToolCall"]

_DONE = Reply(text="Done.")
_TOO_LONG = {
    "openai": "This model's maximum context length is {window} tokens. However, your messages resulted in {tokens} "
    "tokens. Please reduce the length of the messages.",
    "responses": "Your input exceeds the context window of this model. Please adjust your input and try again.",
    "anthropic": "prompt is too long: {tokens} tokens > {window} maximum",
}


class StrictProvider(FakeLLM):
    def __init__(
        self,
        default: Behaviour = _DONE,
        *,
        window: int | None = None,
        token_ratio: float = 1.0,
        keys: Collection[str] | None = None,
        port: int = 0,
        record: bool = True,
    ) -> None:
        super().__init__(default, port=port, record=record)
        self.window = window  # the most tokens in a request, with its tools and system prompt
        self.token_ratio = token_ratio  # its tokens for each one of o200k_base
        self.keys = keys  # None takes any key
        self.refusals: list[str] = []
        self.other_requests: list[tuple[h11.Request, bytes]] = []  # those that ask for no completion

    def reset(self) -> None:
        super().reset()
        self.default, self.refusals, self.other_requests = _DONE, [], []

    def counters(self) -> dict[str, int]:
        return super().counters() | {"refused": len(self.refusals)}

    def _answer_other(self, head: h11.Request, body: bytes) -> tuple[int, object]:
        if self._record:
            self.other_requests.append((head, body))
        match urlsplit(head.target).path:
            case b"/v1/models":
                return 200, {"object": "list", "data": [{"id": "strict", "object": "model"}], "has_more": False}
            case b"/v1/messages/count_tokens":
                return 200, {"input_tokens": self._count(parse_request(0, "anthropic", head, body, exact=False))}
        return super()._answer_other(head, body)

    def _choose(self, request: Received) -> Reply:
        request.tokens = self._count(request)
        key = request.headers.get("x-api-key") or request.headers.get("authorization", "").removeprefix("Bearer ")
        if not key or (self.keys is not None and key not in self.keys):
            return self._refuse(request, "The API key is missing or wrong.", status=401, code="invalid_api_key")
        if fault := next(_faults(request), None):
            return self._refuse(request, fault)
        if self.window is not None and request.tokens > self.window:
            message = _TOO_LONG[request.api].format(tokens=request.tokens, window=self.window)
            return self._refuse(request, message, code="context_length_exceeded")
        return super()._choose(request)

    def _count(self, request: Received) -> int:
        body = request.body
        fixed = [body.get("system") or body.get("instructions"), body.get("tools") and json.dumps(body["tools"])]
        messages = [*({"content": content} for content in fixed if content), *request.messages]
        return math.ceil(self.token_ratio * (3 + sum(map(count_message, messages))))

    def _refuse(self, request: Received, message: str, *, status: int = 400, code: str | None = None) -> Reply:
        request.refused = message
        self.refusals.append(f"request {request.number}: {message}")
        unknown_caller = status == 401 and request.api == "anthropic"
        error_type = "authentication_error" if unknown_caller else "invalid_request_error"
        return Reply("bad_request", status=status, body=error_body(request.api, message, error_type, code))


def _faults(request: Received) -> Iterator[str]:
    body, messages = request.body, request.messages
    required = {"openai": ("messages",), "responses": (), "anthropic": ("messages", "max_tokens")}[request.api]
    yield from (f"{field}: Field required" for field in ("model", *required) if not body.get(field))
    if request.api == "anthropic" and "anthropic-version" not in request.headers:
        yield "anthropic-version: header is required"
    if body.get("previous_response_id") or body.get("conversation"):
        return  # the rest of the conversation is not in the request
    yield from request_faults(request.api, body)
    if request.api == "anthropic" and (index := first_unbound_thinking(body)) is not None:
        yield f"messages.{index}: Invalid `signature` in `thinking` block. It is bound to a different conversation."
    for before, item in pairwise([{}, *messages]):
        reasoning = str(item.get("id")).partition(AFTER_REASONING)[2]
        if reasoning and before.get("id") != reasoning:
            yield f"Item '{item['id']}' was provided without its required 'reasoning' item: '{reasoning}'."


@click.command()
@click.option("--port", default=0, help="The loopback port; by default, a free one.")
@click.option("--window", type=int, help="The most tokens in a request; by default, any number.")
@click.option("--token-ratio", default=1.0, help="The provider's tokens for each one of o200k_base.")
def main(port: int, window: int | None, token_ratio: float) -> None:
    """Serves a strict provider until it is interrupted, and prints its base URL."""
    serve_until_interrupted(StrictProvider(window=window, token_ratio=token_ratio, port=port, record=False))


if __name__ == "__main__":
    main()
