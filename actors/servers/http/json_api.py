"""`POST /recentd/OP`: the socket's requests and replies, as JSON."""

import contextlib
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec

from recentd.actors.router import Router
from recentd.actors.runtime import threads
from recentd.actors.servers.http import limits
from recentd.actors.servers.http.decoding import UNREADABLE_ENCODING, has_too_many_values
from recentd.actors.servers.http.errors import Refusal
from recentd.actors.servers.http.exchange import Exchange
from recentd.protocol import errors, requests
from recentd.protocol.errors import BadRequest, RecentdError, TooLarge
from recentd.protocol.limits import MAX_NESTING
from recentd.protocol.replies import Error, Reply

PREFIX = b"/recentd/"

_STATUSES: dict[type[RecentdError], HTTPStatus] = {
    errors.BadRequest: HTTPStatus.BAD_REQUEST,
    errors.NotFound: HTTPStatus.NOT_FOUND,
    errors.Conflict: HTTPStatus.CONFLICT,
    errors.Stale: HTTPStatus.CONFLICT,
    errors.TooLarge: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    errors.CannotFit: HTTPStatus.UNPROCESSABLE_ENTITY,
    errors.SummaryFailed: HTTPStatus.BAD_GATEWAY,
    errors.StorageFailed: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.Unavailable: HTTPStatus.SERVICE_UNAVAILABLE,
    errors.Overloaded: HTTPStatus.SERVICE_UNAVAILABLE,
}


async def serve(exchange: Exchange, router: Router) -> None:
    if exchange.method != b"POST":
        raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, BadRequest.code, "the JSON API takes only POST")
    body, encoding = await exchange.read_body()
    if encoding:
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, BadRequest.code, UNREADABLE_ENCODING)
    router.counters["requests"] += 1
    request_id: int | str | None = None
    try:
        if exchange.query:
            raise BadRequest("fields go in the JSON body, not in the URL")
        op = exchange.path.removeprefix(PREFIX).decode()
        request = await threads.compute(len(body), partial(_decode, op, body))
        request_id = request.id
        async with router.traffic.page_slot() if isinstance(request, requests.PAGED) else contextlib.nullcontext():
            packed = msgspec.msgpack.encode(Reply(request_id, await router.ask(request, len(body))))
            status, reply = HTTPStatus.OK, await threads.compute(len(packed), partial(_as_json, packed))
    except RecentdError as error:
        router.counters["errors"] += 1
        status = _STATUSES.get(type(error), HTTPStatus.INTERNAL_SERVER_ERROR)
        reply = msgspec.json.encode(Reply(request_id, error=Error(error.code, error.message, error.details)))
    await exchange.reply_json(status, reply)


def error_body(refusal: Refusal) -> bytes:
    return msgspec.json.encode(Reply(None, error=Error(refusal.code, refusal.message)))


def _decode(op: str, body: bytes) -> requests.AnyRequest:
    """By way of msgpack, which is how messages are stored, so both transports accept exactly the same."""
    if has_too_many_values(body):
        raise TooLarge(f"the body is past the limit of {limits.MAX_BODY_VALUES:,} values")
    try:
        fields = msgspec.json.decode(body or b"{}", type=dict[str, Any])
        if fields.setdefault("op", op) != op:
            raise BadRequest("`op` in the body differs from the path")
        request = requests.decode(msgspec.msgpack.encode(fields))
    except requests.Unreadable as refusal:
        raise refusal.error from None
    except RecursionError:
        raise TooLarge(f"the request is past the nesting limit of {MAX_NESTING} levels") from None
    except OverflowError:
        raise BadRequest("the body holds an integer of more than 64 bits") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadRequest(f"the body is not a JSON object: {error}") from None
    if isinstance(request, requests.Watch):
        raise BadRequest("`watch` has no single reply, and needs the socket")
    return request


def _as_json(packed: bytes) -> bytes:
    try:
        return msgspec.json.encode(msgspec.msgpack.decode(packed))
    except TypeError:
        raise BadRequest("the reply holds a msgpack value that JSON cannot carry; read it over the socket") from None
