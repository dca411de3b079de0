"""The OpenAI and Anthropic APIs, as providers. Requests hold only fields that every server accepts."""

import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, Any, TypeVar

import httpx
import msgspec
from msgspec import Struct

from recentd.actors.config import Config, StartupError
from recentd.actors.llm.endpoint import Endpoint
from recentd.actors.llm.error_replies import classify_error
from recentd.actors.llm.errors import BadRequest, EndpointFault
from recentd.actors.llm.provider import Completion, Ending, Provider
from recentd.protocol.replies import Usage

T = TypeVar("T")
_Tokens = Annotated[int, msgspec.Meta(ge=0, le=10_000_000)]  # more than one request can use

_ENDINGS: dict[str | None, Ending] = {
    "stop": "finished", "end_turn": "finished", "eos": "finished",
    "length": "cut_off", "max_tokens": "cut_off",
    "content_filter": "refused", "refusal": "refused",
    "model_context_window_exceeded": "window_full",
    "error": "aborted", "aborted": "aborted", "abort": "aborted", "insufficient_system_resource": "aborted",
}  # fmt: skip


class _Block(Struct):
    type: str = ""
    text: Any = None


class _Details(Struct):
    cached_tokens: _Tokens | None = None
    cache_write_tokens: _Tokens | None = None
    reasoning_tokens: _Tokens | None = None


class _ChatUsage(Struct):
    prompt_tokens: _Tokens | None = None
    completion_tokens: _Tokens | None = None
    total_tokens: _Tokens | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _ChatMessage(Struct):
    content: str | list[_Block] | None = None
    refusal: Any = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(Struct):
    message: _ChatMessage | None = None
    finish_reason: str | None = None
    error: Any = None


class _ChatReply(Struct):
    choices: list[_Choice]
    usage: Any = None


class _MessagesUsage(Struct):
    input_tokens: _Tokens | None = None
    output_tokens: _Tokens | None = None
    cache_read_input_tokens: _Tokens | None = None
    cache_creation_input_tokens: _Tokens | None = None


class _MessagesReply(Struct):
    content: list[_Block] | None
    stop_reason: str | None = None
    usage: Any = None


class OpenAIChat:
    def __init__(self, endpoint: Endpoint, model: str, description: str) -> None:
        self._endpoint = endpoint
        self._model = model
        self.description = description
        # Ollama silently ignores the newer field, while a server that does not take this one says so.
        self.limit_field = "max_tokens"

    async def complete(self, system: str, user: str, output_tokens: int) -> Completion:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        try:
            body = await self._post({"model": self._model, "messages": messages}, output_tokens)
        except BadRequest as refusal:
            if refusal.about_spent_output:
                return Completion("", "cut_off", reasoned=True)
            raise
        reply = _parse(body, _ChatReply, "an OpenAI chat completion")
        choice = reply.choices[0] if reply.choices else _Choice()
        if choice.error:
            raise classify_error(200, {}, choice.error)
        message, usage = choice.message or _ChatMessage(), _parse_usage(reply.usage, _ChatUsage)
        cache, output_details = usage.prompt_tokens_details or _Details(), usage.completion_tokens_details or _Details()
        prompt, visible = usage.prompt_tokens or 0, usage.completion_tokens or 0
        output = max(visible, (usage.total_tokens or 0) - prompt)  # Gemini counts thinking in the total alone
        return Completion(
            message.content if isinstance(message.content, str) else _text(message.content),
            "refused" if message.refusal else _ENDINGS.get(choice.finish_reason, "other"),
            Usage(prompt, output, cache.cached_tokens or 0, cache.cache_write_tokens or 0),
            reasoned=bool(
                message.reasoning or message.reasoning_content or output_details.reasoning_tokens or output > visible
            ),
        )

    async def _post(self, request: dict[str, Any], output_tokens: int) -> Any:
        field = self.limit_field
        try:
            return await self._endpoint.post(request | {field: output_tokens}, output_tokens)
        except BadRequest as refusal:
            if field != "max_tokens" or not refusal.about_limit_field:
                raise
        body = await self._endpoint.post(request | {"max_completion_tokens": output_tokens}, output_tokens)
        self.limit_field = "max_completion_tokens"
        return body


class AnthropicMessages:
    def __init__(self, endpoint: Endpoint, model: str, description: str) -> None:
        self._endpoint = endpoint
        self._model = model
        self.description = description

    async def complete(self, system: str, user: str, output_tokens: int) -> Completion:
        messages = [{"role": "user", "content": user}]
        body = await self._endpoint.post(
            {"model": self._model, "system": system, "messages": messages, "max_tokens": output_tokens}, output_tokens
        )
        reply = _parse(body, _MessagesReply, "an Anthropic message")
        usage = _parse_usage(reply.usage, _MessagesUsage)
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        return Completion(
            _text(reply.content),
            _ENDINGS.get(reply.stop_reason, "other"),
            Usage((usage.input_tokens or 0) + read + written, usage.output_tokens or 0, read, written),
            reasoned=any(block.type.endswith("thinking") for block in reply.content or ()),
        )


@asynccontextmanager
async def open_provider(config: Config) -> AsyncIterator[Provider]:
    """Raises StartupError for settings that cannot work."""
    key = config.llm_api_key
    base = base_url(config.llm_url or "", key, "llm")
    if not config.llm_model:
        raise StartupError("--llm-url needs --llm-model, the name of the summarising model")
    path = base.path.rstrip("/")
    api: type[OpenAIChat | AnthropicMessages]
    if config.llm_api == "anthropic":
        api, path = AnthropicMessages, path.removesuffix("/messages").removesuffix("/v1") + "/v1/messages"
        headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    else:
        api, path = OpenAIChat, path.removesuffix("/chat/completions") + "/chat/completions"
        headers = openai_headers(path, key)
    url = base.copy_with(path=path, fragment=None)
    async with aclosing(Endpoint(url, headers)) as endpoint:
        yield api(endpoint, config.llm_model, f"{config.llm_model} at {url.copy_with(query=None)}")


def openai_headers(path: str, key: str | None) -> dict[str, str]:
    headers = {"authorization": f"Bearer {key}"} if key else {}
    if key and "/openai/deployments/" in path and not key.startswith("eyJ"):
        headers["api-key"] = key  # Azure takes a key here, and only an Entra token (a JWT) as a bearer
    return headers


def base_url(text: str, key: str | None, option: str) -> httpx.URL:
    """Checks the URL and the key that were given by the options whose names start with `option`."""
    invalid = StartupError(f"--{option}-url must be an http or https URL, such as http://127.0.0.1:11434/v1")
    try:
        url = httpx.URL(text)
        if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 65_536:
            raise invalid
    except (httpx.InvalidURL, ValueError):
        raise invalid from None
    if url.userinfo:
        instead = f"RECENTD_{option.upper()}_API_KEY or --{option}-api-key-file"
        raise StartupError(f"--{option}-url must hold no user or password; set {instead}")
    if key and not re.fullmatch(r"[!-~]+", key):
        raise StartupError("the API key holds a space, a line break or a character that is not ASCII")
    return url


def _parse(body: Any, shape: type[T], name: str) -> T:
    try:
        return msgspec.convert(body, shape, strict=False)
    except msgspec.ValidationError:
        raise EndpointFault(f"the reply is not {name}; check --llm-url and --llm-api") from None


def _parse_usage(usage: Any, shape: type[T]) -> T:
    """The reported usage, or zeros if it is invalid. The rest of the reply is still used."""
    try:
        return msgspec.convert(usage, shape, strict=False)
    except msgspec.ValidationError:
        return shape()


def _text(blocks: list[_Block] | None) -> str:
    return "".join(block.text for block in blocks or () if block.type == "text" and isinstance(block.text, str))
