"""Who may use the port."""

import hmac
from http import HTTPStatus
from urllib.parse import unquote_to_bytes

import attrs

from recentd.actors.llm.transport import is_loopback
from recentd.actors.servers.http.errors import Refusal
from recentd.actors.servers.http.exchange import Exchange


@attrs.frozen
class Access:
    token: str | None = attrs.field(repr=False)
    beyond_loopback: bool
    single_user: bool  # keys then keep nobody apart, so a token that is set is required on loopback too

    def refuse_web_pages(self, exchange: Exchange) -> None:
        """A page can call loopback directly, or point its own name at it. It cannot know the token."""
        headers = exchange.headers
        host = headers.get(b"host", b"localhost").lower()
        if (origin := headers.get(b"origin")) is not None and origin.lower().partition(b"://")[2] != host:
            raise _forbidden("requests from web pages are refused, and this one has a foreign Origin")
        if headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site"):
            raise _forbidden("requests from web pages are refused")
        has_token = self._has_gateway_token(exchange) or self._is_token(_bearer(exchange))
        if not (self.beyond_loopback or has_token or is_loopback(_without_port(host.decode("latin-1")))):
            raise _forbidden("a Host that is not loopback needs the token in X-Recentd-Token")

    def admit_to_gateway(self, exchange: Exchange) -> None:
        """Takes the token off the path, where a client that can set only its base URL puts it."""
        if (self.beyond_loopback or (self.single_user and self.token)) and not self._has_gateway_token(exchange):
            raise _unauthorized("the token, in X-Recentd-Token or first in the path, is missing or wrong")
        exchange.path = self._path_after_token(exchange) or exchange.path

    def admit_to_json_api(self, exchange: Exchange) -> None:
        if self.token is None:
            message = "the JSON API is off; set RECENTD_HTTP_TOKEN or --http-token-file"
            raise Refusal(HTTPStatus.NOT_FOUND, "not_found", message)
        if not self._is_token(_bearer(exchange)):
            raise _unauthorized("the token in `Authorization: Bearer` is missing or wrong")

    def _has_gateway_token(self, exchange: Exchange) -> bool:
        return self._is_token(exchange.headers.get(b"x-recentd-token")) or bool(self._path_after_token(exchange))

    def _path_after_token(self, exchange: Exchange) -> bytes | None:
        first, _, rest = exchange.path[1:].partition(b"/")
        return b"/" + rest if self._is_token(unquote_to_bytes(first)) else None

    def _is_token(self, given: bytes | None) -> bool:
        return self.token is not None and given is not None and hmac.compare_digest(given, self.token.encode())


def without_bearer(value: bytes) -> bytes:
    return value[7:].strip() if value[:7].lower() == b"bearer " else value


def _bearer(exchange: Exchange) -> bytes:
    return without_bearer(exchange.headers.get(b"authorization", b""))


def _without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _forbidden(message: str) -> Refusal:
    return Refusal(HTTPStatus.FORBIDDEN, "forbidden", message)


def _unauthorized(message: str) -> Refusal:
    return Refusal(HTTPStatus.UNAUTHORIZED, "unauthorized", message)
