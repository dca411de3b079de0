"""A client's connection: one request after another, each cancelled if the client leaves."""

import contextlib
import socket
from http import HTTPStatus

import h11
import trio

from recentd.actors.runtime.events import log
from recentd.actors.runtime.traffic import Traffic
from recentd.actors.servers.http import limits
from recentd.actors.servers.http.channel import Channel
from recentd.actors.servers.http.errors import ClientGone, Refusal
from recentd.actors.servers.http.exchange import Exchange, json_headers
from recentd.actors.servers.http.routes import Routes


class Connection:
    def __init__(self, sock: socket.socket, routes: Routes, traffic: Traffic) -> None:
        self._channel = Channel(sock)
        self._routes = routes
        self._traffic = traffic
        self._waiting = trio.CancelScope()
        self._exchange: Exchange | None = None
        self._stopping = False

    async def run(self) -> None:
        state = self._channel.state
        with contextlib.suppress(ClientGone):
            try:
                while request := await self._next_request():
                    await self._serve(Exchange(self._channel, request, self._traffic))
                    if (state.our_state, state.their_state) != (h11.DONE, h11.DONE):
                        break
                    state.start_next_cycle()
            except Refusal as refusal:
                await self.refuse(refusal)
            if state.their_state in (h11.SEND_BODY, h11.ERROR):
                await self._channel.linger()

    async def refuse(self, refusal: Refusal) -> None:
        """Answers before any request was read."""
        body = self._routes.error_body(None, refusal)
        headers = [*json_headers(refusal.status, body), (b"connection", b"close")]
        head = h11.Response(status_code=refusal.status, headers=headers, reason=refusal.status.phrase)
        await self._channel.send(head, h11.Data(data=body), h11.EndOfMessage())

    async def turn_away(self, refusal: Refusal) -> None:
        with contextlib.suppress(ClientGone):
            await self.refuse(refusal)
            await self._channel.linger()

    def stop(self) -> None:
        """Ends the connection once the reply that is under way, if any, is complete."""
        self._stopping = True
        self._waiting.cancel()
        if self._exchange:
            self._exchange.keep_alive = False

    async def _next_request(self) -> h11.Request | None:
        if not self._stopping:
            with trio.move_on_after(limits.HEAD_SECONDS) as self._waiting:
                if isinstance(event := await self._channel.receive(), h11.Request):
                    return event
        return None

    async def _serve(self, exchange: Exchange) -> None:
        self._exchange = exchange
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._cancel_when_gone, exchange, nursery.cancel_scope)
                with contextlib.suppress(ClientGone):
                    await self._answer(exchange)
                nursery.cancel_scope.cancel()
        finally:
            self._exchange = None
            exchange.release()

    async def _answer(self, exchange: Exchange) -> None:
        try:
            if exchange.length == 0:
                await exchange.read_some()
            await self._routes.serve(exchange)
            return
        except Refusal as error:
            status, body = error.status, self._routes.error_body(exchange, error)
        except ClientGone:
            raise
        except Exception:
            log.exception("request crashed")
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            body = self._routes.error_body(exchange, Refusal(status, "internal", "a fault in the daemon"))
        exchange.release()
        # A reply that has begun is left unfinished, so that the client cannot take a part for the whole.
        if not exchange.reply_started:
            await exchange.reply_json(status, body)

    async def _cancel_when_gone(self, exchange: Exchange, scope: trio.CancelScope) -> None:
        await exchange.body_read.wait()
        await self._channel.until_gone()
        scope.cancel()
