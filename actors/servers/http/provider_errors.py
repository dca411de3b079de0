"""The errors of a provider that another request can cure."""

import re
from http import HTTPStatus

import msgspec

from recentd.actors.llm.error_replies import classify_error, error_in
from recentd.actors.llm.errors import TooLong
from recentd.actors.servers.http.upstream_reply import UpstreamReply

INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_MAYBE_TOO_LONG = (*INVALID, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.TOO_MANY_REQUESTS)
# A shorter history would not help with these.
_OUTPUT_LIMIT_TOO_HIGH = re.compile(rb"supports at most \d+ completion tokens|maximum allowed number of output tokens")


async def says_too_long(reply: UpstreamReply) -> bool:
    if reply.status not in _MAYBE_TOO_LONG:
        return False
    body = await reply.peek()
    try:
        decoded = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        decoded = body.decode(errors="replace")
    error = classify_error(reply.status, reply.headers, error_in(decoded) or decoded)
    return isinstance(error, TooLong) and not _OUTPUT_LIMIT_TOO_HIGH.search(body)


async def says_thinking_is_unbound(reply: UpstreamReply) -> bool:
    return reply.status in INVALID and b"bound to a different conversation" in await reply.peek()
