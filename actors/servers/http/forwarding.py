"""What the provider is sent for a call to a model. If fitting goes wrong, the client's own request goes on."""

from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, TypeVar

import trio
from msgspec import Raw
from msgspec.structs import replace

from recentd.actors.router import Router
from recentd.actors.runtime import threads
from recentd.actors.runtime.events import log
from recentd.actors.servers.http import limits
from recentd.actors.servers.http.apis.anthropic import without_thinking_blocks
from recentd.actors.servers.http.apis.api import Api, ModelRequest
from recentd.actors.servers.http.decoding import UNREADABLE_ENCODING
from recentd.actors.servers.http.errors import Unfittable
from recentd.actors.servers.http.exchange import Exchange, Headers
from recentd.actors.servers.http.provider_errors import INVALID, says_thinking_is_unbound, says_too_long
from recentd.actors.servers.http.upstream_reply import UpstreamReply
from recentd.actors.servers.http.usage import UsageReader
from recentd.protocol.errors import RecentdError
from recentd.protocol.gateway import Caller, Fitted, History

T = TypeVar("T")
Send = Callable[[Headers, bytes], Awaitable[UpstreamReply]]

_TINY_OUTPUT_LIMIT = 64
_SCAN_SPEED_UP = 32  # finding where each message ends, beside reading it
_MAX_REASON_CHARS = 300


class _TooSlow(Unfittable):
    pass


class Forwarded(NamedTuple):
    reply: UpstreamReply
    headers: Headers  # ours, to add to it
    usage: UsageReader | None


class Forwarder:
    def __init__(self, router: Router, fits: trio.Nursery) -> None:
        self._fitter = router.fitter
        self._counters = router.counters
        self._fits = fits
        self._warned: set[str] = set()
        self._counters.update(gateway_requests=0, gateway_skipped=0, gateway_too_long=0)

    async def forward(self, exchange: Exchange, api: Api, caller: Caller, send: Send) -> Forwarded:
        """The result keeps nothing of the request's body, since a reply may stream for minutes."""
        body, encoding = await exchange.read_body()
        self._counters["gateway_requests"] += 1
        send_body = partial(send, _headers_for_upstream(exchange, encoding))
        request = None
        try:
            if encoding:
                raise Unfittable(UNREADABLE_ENCODING)
            request = await threads.compute(len(body) // _SCAN_SPEED_UP, partial(api.read, body))
            caller = replace(caller, session=caller.session or request.session)
            reply, fitted = await self._send_fitted(caller, request, partial(_send_messages, send_body, request))
        except Unfittable as error:
            reason, hung = str(error)[:_MAX_REASON_CHARS].strip(), isinstance(error, _TooSlow)
        else:
            return Forwarded(reply, _fitted_headers(fitted), self._usage_reader(api, caller, request, fitted, reply))
        self._counters["gateway_skipped"] += 1
        kind = reason.partition(":")[0]  # the rest may quote a message
        self._warn_once(kind, "request forwarded unchanged", reason=kind)
        if request is None:
            reply = await send_body(body)
        else:
            messages = None if hung else await self._without_redacted(caller, request.history)
            reply = await _send_messages(send_body, request, messages)
        return Forwarded(reply, [(b"x-recentd-skipped", reason.encode("unicode_escape"))], None)

    async def _send_fitted(
        self, caller: Caller, request: ModelRequest, send: Callable[[list[Raw] | None], Awaitable[UpstreamReply]]
    ) -> tuple[UpstreamReply, Fitted]:
        """Raises Unfittable."""
        fitted = await self._fit(caller, request.history)
        self._check_output_limit(request, fitted)
        reply = await send(fitted.messages)
        try:
            if await says_too_long(reply) and (smaller := await self._fit_smaller(caller, request.history, fitted)):
                await reply.aclose()
                fitted, reply = smaller, await send(smaller.messages)
            if reply.status in INVALID and fitted.messages is not None and not await says_too_long(reply):
                raise Unfittable(f"the provider refused the fitted request (HTTP {reply.status})")
        except BaseException:
            await reply.aclose()
            raise
        return reply, fitted

    async def _fit_smaller(self, caller: Caller, history: History, refused: Fitted) -> Fitted | None:
        self._note_too_long(caller, history, refused)
        try:
            fitted = await self._fit(caller, history)
        except Unfittable:
            return None
        return fitted if fitted.messages is not None and fitted.sent < refused.sent else None

    def _note_too_long(self, caller: Caller, history: History, fitted: Fitted) -> None:
        self._counters["gateway_too_long"] += 1
        self._fitter.note_too_long(caller, history, fitted)

    async def _fit(self, caller: Caller, history: History) -> Fitted:
        return await self._in_time(partial(self._fitter.fit, caller, history))

    async def _without_redacted(self, caller: Caller, history: History) -> list[Raw] | None:
        """None if the client's own messages may go on, or if the store cannot say."""
        try:
            messages = await self._in_time(partial(self._fitter.without_redacted, caller, history))
        except Unfittable:
            return None
        return messages and await _unsigned(messages)

    async def _in_time(self, work: Callable[[], Awaitable[T]]) -> T:
        """Raises Unfittable. It runs in a task of its own, because a read of a store that hangs cannot be cancelled."""
        outcome: T | Unfittable = _TooSlow(f"fitting took longer than the limit of {limits.FIT_SECONDS:.0f} s")
        done, scope = trio.Event(), trio.CancelScope()

        async def run() -> None:
            nonlocal outcome
            with scope:
                try:
                    outcome = await work()
                except RecentdError as error:
                    outcome = Unfittable(f"{error.code}: {error.message}")
                except Exception:
                    log.exception("fitting crashed")
                    outcome = Unfittable("internal: a fault in the daemon")
            done.set()

        self._fits.start_soon(run)
        try:
            with trio.move_on_after(limits.FIT_SECONDS):
                await done.wait()
        finally:
            scope.cancel()
        if isinstance(outcome, Unfittable):
            raise copy(outcome)  # its traceback holds this frame, and a cycle would keep the request's body
        return outcome

    def _check_output_limit(self, request: ModelRequest, fitted: Fitted) -> None:
        if 0 < request.history.output_limit <= _TINY_OUTPUT_LIMIT and fitted.sent < fitted.received:
            advice = "the client may count the whole history against the model's window; tell it of a larger window"
            self._warn_once("output limit", "tiny output limit", conversation=fitted.conversation, advice=advice)

    def _warn_once(self, kind: str, event: str, **fields: object) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning(event, extra={"fields": fields})

    def _usage_reader(
        self, api: Api, caller: Caller, request: ModelRequest, fitted: Fitted, reply: UpstreamReply
    ) -> UsageReader | None:
        if reply.status != HTTPStatus.OK:
            return None
        fitted, history = replace(fitted, messages=None), replace(request.history, fixed=(), messages=())
        return UsageReader(
            api,
            streamed=request.streamed,
            length=int(reply.headers.get("content-length", -1)),
            on_usage=partial(self._fitter.note_usage, fitted),
            on_too_long=partial(self._note_too_long, caller, history, fitted),
        )


async def _send_messages(
    send: Callable[[bytes], Awaitable[UpstreamReply]], request: ModelRequest, messages: list[Raw] | None
) -> UpstreamReply:
    """Signed thinking holds only after the messages that the model saw. Those may have been fitted while these are
    not, or the other way round; the request then goes again without it.
    """
    reply = await send(request.with_messages(messages))
    try:
        if not await says_thinking_is_unbound(reply):
            return reply
        unsigned = await _unsigned(messages or request.history.messages)
    except BaseException:
        await reply.aclose()
        raise
    await reply.aclose()
    return await send(request.with_messages(unsigned))


async def _unsigned(messages: Sequence[Raw]) -> list[Raw]:
    return await threads.compute(sum(map(len, messages)), partial(without_thinking_blocks, messages))


def _headers_for_upstream(exchange: Exchange, encoding: bytes | None) -> Headers:
    """The reply is asked for uncompressed, so that its usage can be read and no compressor holds a stream back."""
    dropped = (b"accept-encoding",) if encoding else (b"accept-encoding", b"content-encoding")
    return [
        *(each for each in exchange.raw_headers if each[0].lower() not in dropped),
        (b"Accept-Encoding", b"identity"),
    ]


def _fitted_headers(fitted: Fitted) -> Headers:
    headers = [(b"x-recentd-tokens", b"sent=%d, received=%d" % (fitted.sent, fitted.received))]
    if fitted.conversation:
        headers.append((b"x-recentd-conversation", fitted.conversation.encode()))
    return headers
