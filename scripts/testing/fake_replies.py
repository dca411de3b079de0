"""What the fake model server reads and says, in the words of each API."""

import functools
import itertools
import re
from typing import Any, Literal
from urllib.parse import urlsplit

import h11
import msgspec
from msgspec import Struct

from recentd.actors.compaction.tokens import count
from recentd.scripts.testing.fake_streams import EVENTS
from recentd.scripts.testing.strict_signatures import AFTER_REASONING, Prefix

Api = Literal["openai", "responses", "anthropic"]  # the first is chat completions
Kind = Literal[
    "ok",  # a valid summary; or `text` and `calls`
    # Errors.
    "rate_limit", "server_error", "bad_key", "no_credit", "no_model", "bad_request", "overflow", "error_200",
    # Replies that never end well. A trickle is 20 bytes a second.
    "hang", "trickle", "disconnect",
    # Replies that are no summary.
    "empty", "cut_off", "refusal", "untagged", "too_long", "reasoning_only",
]  # fmt: skip

# The status, OpenAI's code, Anthropic's type, and the message.
_ERRORS: dict[str, tuple[int, str, str, str]] = {
    "rate_limit": (429, "rate_limit_exceeded", "rate_limit_error", "Rate limit reached."),
    "server_error": (503, "server_is_overloaded", "overloaded_error", "The server is overloaded."),
    "bad_key": (401, "invalid_api_key", "authentication_error", "Incorrect API key provided."),
    "no_credit": (429, "insufficient_quota", "billing_error", "You exceeded your current quota."),
    "no_model": (404, "model_not_found", "not_found_error", "model: no such name"),
    "bad_request": (400, "invalid_value", "invalid_request_error", "The request is invalid."),
    "overflow": (400, "context_length_exceeded", "invalid_request_error", "prompt is too long"),
    "error_200": (200, "server_error", "api_error", "The upstream provider failed."),
}
# OpenAI's finish reason and Anthropic's stop reason.
_ENDINGS = {
    "ok": ("stop", "end_turn"),
    "calls": ("tool_calls", "tool_use"),
    "cut_off": ("length", "max_tokens"),
    "reasoning_only": ("length", "max_tokens"),
    "refusal": ("stop", "refusal"),
}
_PATHS: dict[str, Api] = {"/v1/chat/completions": "openai", "/v1/responses": "responses", "/v1/messages": "anthropic"}
_WORD_LIMIT = re.compile(r"at most (\d+) words")
_PROSE = "the user asked for a change and the assistant read the files then made it so one test is still open"


class ToolCall(Struct, frozen=True):
    name: str
    arguments: dict[str, Any] = {}


class Reply(Struct, frozen=True, forbid_unknown_fields=True):
    kind: Kind = "ok"
    text: str | None = None  # the whole reply, exactly
    summary: str | None = None  # what goes between the tags
    calls: tuple[ToolCall, ...] = ()
    thinking: str | None = None  # signed for Anthropic, and encrypted for Responses
    tokens: int = 300  # of the made-up summary, where the prompt allows that much
    latency: float = 0.0
    hold: bool = False  # until `release`
    after: int = 0  # events of a stream that are sent before it is held, hangs or disconnects
    interval: float = 0.0  # seconds between the events of a stream, whose text comes a word at a time
    retry_after: float | None = None
    window: int | None = None  # longer prompts overflow
    truncate: int | None = None  # longer prompts are silently cut to this
    status: int | None = None  # in place of the kind's own
    headers: dict[str, str] = {}
    body: Any = None  # in place of the kind's own: JSON, or text that is sent as it is


class Received(Struct):
    number: int  # from 1
    api: Api
    head: bytes  # the request line
    headers: dict[str, str]  # with names in lower case
    body: dict[str, Any]
    prompt: str  # the text of the system prompt and all messages
    tokens: int
    content: bytes  # the body, as it was sent
    dropped: bool = False  # the client hung up before the whole reply
    refused: str | None = None  # why, if the strict provider refused it

    @property
    def messages(self) -> list[dict[str, Any]]:
        return _messages(self.body)


def api_of(head: h11.Request) -> Api | None:
    path = urlsplit(head.target.decode()).path
    if head.method != b"POST":
        return None
    return "openai" if path.startswith("/openai/deployments/") else _PATHS.get(path)


def _messages(body: dict[str, Any]) -> list[dict[str, Any]]:
    given = body.get("messages", body.get("input", []))
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return msgspec.convert(given, list[dict[str, Any]])


def parse_request(number: int, api: Api, head: h11.Request, content: bytes, *, exact: bool) -> Received:
    body = msgspec.json.decode(content, type=dict[str, Any])
    contents = [body.get("system") or body.get("instructions")]
    contents += [message.get("content") or message.get("output") for message in _messages(body)]
    texts = [text if isinstance(text, str) else msgspec.json.encode(text).decode() for text in contents if text]
    prompt = "\n".join(texts)
    if exact or len(prompt) < 1_000:
        tokens = count(prompt)
    else:  # from a sample, as counting it all would cost more than everything else here
        sample = "".join([prompt[at : at + 50] for at in range(0, len(prompt), len(prompt) // 8)])
        tokens = count(sample) * len(prompt) // len(sample)
    line = b"%s %s HTTP/%s" % (head.method, head.target, head.http_version)
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    tokens += 4 * len(texts) + 3
    return Received(number, api, line, headers, body, prompt, tokens, content)


def respond(request: Received, reply: Reply) -> tuple[h11.Response, list[bytes]]:
    """The head of the reply, and its body: one piece, or the events of a stream."""
    kind = "overflow" if reply.window and request.tokens > reply.window else reply.kind
    if kind in _ERRORS:
        status, code, error_type, message = _ERRORS[kind]
        body = error_body(request.api, message, error_type if request.api == "anthropic" else code, code)
    else:
        status, body = 200, _WRITERS[request.api](request, reply)
    headers = reply.headers | ({} if reply.retry_after is None else {"retry-after": f"{reply.retry_after:g}"})
    if request.body.get("stream") and kind not in _ERRORS and reply.body is None:
        fields = {"content-type": "text/event-stream", **headers}
        head = h11.Response(status_code=reply.status or status, headers=list(fields.items()))
        return head, list(EVENTS[request.api](body, request.body))
    head, content = http_reply(reply.status or status, body if reply.body is None else reply.body, headers)
    return head, [content]


def error_body(api: Api, message: str, error_type: str, code: str | None = None) -> dict[str, Any]:
    if api == "anthropic":
        return {"type": "error", "error": {"type": error_type, "message": message}}
    return {"error": {"message": message, "type": error_type, "param": None, "code": code}}


def http_reply(status: int, body: Any, headers: dict[str, str] | None = None) -> tuple[h11.Response, bytes]:
    content = body.encode() if isinstance(body, str) else msgspec.json.encode(body)
    fields = {"content-type": "application/json", "content-length": str(len(content)), **(headers or {})}
    return h11.Response(status_code=status, headers=list(fields.items())), content


def _thinking(reply: Reply) -> str | None:
    return "Let me think." if reply.kind == "reasoning_only" else reply.thinking


def _text(request: Received, reply: Reply) -> str:
    if reply.text is not None or reply.calls or reply.kind in ("empty", "refusal", "reasoning_only"):
        return reply.text or ""
    if reply.kind == "untagged":
        return "Sure! Is there anything else that I can help you with?"
    limit = _WORD_LIMIT.search(request.prompt, max(0, len(request.prompt) - 300))
    allowed = int(limit[1]) if limit else reply.tokens
    words = 3 * allowed if reply.kind == "too_long" else min(reply.tokens, allowed * 3 // 2)
    summary = f"Summary {request.number}:{_prose(words - 4)}" if reply.summary is None else reply.summary
    return f"<summary>{summary}" if reply.kind == "cut_off" else f"<summary>{summary}</summary>"


@functools.lru_cache(maxsize=64)
def _prose(tokens: int) -> str:
    return "".join(f" {word}" for word in itertools.islice(itertools.cycle(_PROSE.split()), max(0, tokens)))


def _usage(request: Received, reply: Reply, text: str) -> tuple[int, int]:
    written = len(text) // 5 + 10 * len(reply.calls) + 1
    if reply.kind in ("cut_off", "reasoning_only"):
        written = request.body.get("max_tokens") or request.body.get("max_completion_tokens") or written
    return min(request.tokens, reply.truncate or request.tokens), written


def _ending(reply: Reply) -> tuple[str, str]:
    return _ENDINGS.get("calls" if reply.calls else reply.kind, _ENDINGS["ok"])


def _chat_completion(request: Received, reply: Reply) -> dict[str, Any]:
    text = _text(request, reply)
    message: dict[str, Any] = {"role": "assistant", "content": text or None}
    if reply.kind == "refusal":
        message["refusal"] = "I can't help with that."
    if thinking := _thinking(reply):
        message["reasoning_content"] = thinking
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": f"call_{request.number}_{index}",
                "type": "function",
                "function": {"name": call.name, "arguments": msgspec.json.encode(call.arguments).decode()},
            }
            for index, call in enumerate(reply.calls)
        ]
    read, written = _usage(request, reply, text)
    return {
        "id": f"chatcmpl-{request.number}",
        "object": "chat.completion",
        "created": 0,
        "model": request.body.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": _ending(reply)[0]}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def _message(request: Received, reply: Reply) -> dict[str, Any]:
    text = _text(request, reply)
    blocks: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
    if thinking := _thinking(reply):
        signature = Prefix.of_request(request.body).signature(thinking)
        blocks.insert(0, {"type": "thinking", "thinking": thinking, "signature": signature})
    blocks += [
        {"type": "tool_use", "id": f"toolu_{request.number}_{index}", "name": call.name, "input": call.arguments}
        for index, call in enumerate(reply.calls)
    ]
    read, written = _usage(request, reply, text)
    return {
        "id": f"msg_{request.number}",
        "type": "message",
        "role": "assistant",
        "model": request.body.get("model"),
        "content": blocks,
        "stop_reason": _ending(reply)[1],
        "stop_sequence": None,
        "usage": {"input_tokens": read, "output_tokens": written},
    }


def _response(request: Received, reply: Reply) -> dict[str, Any]:
    text, number = _text(request, reply), request.number
    items: list[dict[str, Any]] = []
    if text or reply.kind == "refusal":
        said = {"type": "output_text", "text": text, "annotations": []}
        part = said if text else {"type": "refusal", "refusal": "I can't help with that."}
        items += [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}]
    items += [
        {
            "type": "function_call",
            "id": f"fc_{number}_{index}",
            "call_id": f"call_{number}_{index}",
            "name": call.name,
            "arguments": msgspec.json.encode(call.arguments).decode(),
        }
        for index, call in enumerate(reply.calls)
    ]
    items = [item | {"status": "completed"} for item in items]
    if thinking := _thinking(reply):
        if items:
            items[0]["id"] += f"{AFTER_REASONING}rs_{number}"
        summary = [{"type": "summary_text", "text": thinking}]
        items.insert(0, {"type": "reasoning", "id": f"rs_{number}", "summary": summary, "encrypted_content": "c2VhbA"})
    read, written = _usage(request, reply, text)
    cut_off = _ending(reply)[0] == "length"
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 0,
        "model": request.body.get("model"),
        "status": "incomplete" if cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut_off else None,
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        },
    }


_WRITERS = {"openai": _chat_completion, "responses": _response, "anthropic": _message}
