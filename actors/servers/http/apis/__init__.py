"""The providers' APIs whose requests are fitted, one module each."""

from recentd.actors.servers.http.apis.anthropic import Messages
from recentd.actors.servers.http.apis.api import Api
from recentd.actors.servers.http.apis.openai_chat import ChatCompletions
from recentd.actors.servers.http.apis.openai_responses import Responses
from recentd.actors.servers.http.apis.providers import ANTHROPIC, OPENAI, Provider, without_version
from recentd.actors.servers.http.exchange import Exchange

APIS: dict[bytes, Api] = {b"/chat/completions": ChatCompletions(), b"/responses": Responses(), b"/messages": Messages()}


def api_of(exchange: Exchange) -> Api | None:
    return APIS.get(_bare_path(exchange)) if exchange.method == b"POST" else None


def provider_of(exchange: Exchange) -> Provider:
    """By the path; for one that both have, such as /v1/models, by the header that Anthropic requires."""
    path = _bare_path(exchange) + b"/"
    for prefix, api in APIS.items():
        if path.startswith(prefix + b"/"):
            return api.provider
    return ANTHROPIC if b"anthropic-version" in exchange.headers or b"x-api-key" in exchange.headers else OPENAI


def _bare_path(exchange: Exchange) -> bytes:
    return without_version(exchange.path).rstrip(b"/")
