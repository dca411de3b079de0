"""Passes a request to its provider, fitted if it is a call to a model, and relays the reply as it arrives."""

import contextlib
from collections.abc import AsyncIterator, Awaitable
from functools import partial
from http import HTTPStatus
from urllib.parse import unquote_to_bytes

import trio

from recentd.actors.config import Config
from recentd.actors.router import Router
from recentd.actors.runtime.events import log
from recentd.actors.servers.http.apis import api_of, provider_of
from recentd.actors.servers.http.apis.providers import ANTHROPIC, OPENAI, Provider
from recentd.actors.servers.http.caller import caller_of
from recentd.actors.servers.http.errors import Refusal, bad_request
from recentd.actors.servers.http.exchange import Exchange, Headers
from recentd.actors.servers.http.forwarding import Forwarder
from recentd.actors.servers.http.upstream import Upstream, end_to_end
from recentd.actors.servers.http.upstream_reply import UpstreamReply
from recentd.actors.servers.http.usage import UsageReader


@contextlib.asynccontextmanager
async def open_gateway(config: Config, router: Router, own_port: int) -> AsyncIterator["Gateway"]:
    """Raises StartupError."""
    urls = {OPENAI: config.upstream_openai, ANTHROPIC: config.upstream_anthropic}
    upstreams = {provider: Upstream(provider, url, own_port) for provider, url in urls.items() if url}
    try:
        async with trio.open_nursery() as fits:
            yield Gateway(config, upstreams, Forwarder(router, fits))
    finally:
        for upstream in upstreams.values():
            await upstream.aclose()


class Gateway:
    def __init__(self, config: Config, upstreams: dict[Provider, Upstream], forwarder: Forwarder) -> None:
        self._config = config
        self._upstreams = upstreams
        self._forwarder = forwarder

    async def serve(self, exchange: Exchange) -> None:
        """Raises Refusal or ClientGone."""
        if b"websocket" in exchange.headers.get(b"upgrade", b"").lower():
            # With this status Codex falls back to POST at once; with any other it tries seven times.
            raise Refusal(HTTPStatus.UPGRADE_REQUIRED, "no_websockets", "websockets are not relayed; use POST")
        if not exchange.path.startswith(b"/") or b".." in unquote_to_bytes(exchange.path).split(b"/"):
            raise bad_request("the path must start with / and stay below the provider's URL")
        provider = provider_of(exchange)
        if not (upstream := self._upstreams.get(provider)):  # the other provider must not see this one's key
            message = f"this request is for {provider.name}, and the daemon was started without {provider.option}"
            raise Refusal(HTTPStatus.NOT_FOUND, "no_upstream", message)
        send = partial(upstream.send, exchange)
        try:
            if api := api_of(exchange):
                caller = caller_of(exchange.headers, exchange.query, self._config)
                reply, headers, usage = await self._forwarder.forward(exchange, api, caller, send)
                exchange.release()
                await _relay(exchange, reply, headers, usage)
            else:
                await _relay(exchange, await send(exchange.raw_headers, None), [], None)
        except Refusal as refusal:
            if refusal.status in (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT):
                log.warning("upstream failed", extra={"fields": {"provider": provider.name, "error": refusal.message}})
            raise


async def _relay(exchange: Exchange, reply: UpstreamReply, own_headers: Headers, usage: UsageReader | None) -> None:
    def write(chunk: bytes) -> Awaitable[None]:
        if usage:  # first, since a client may send its next request as soon as it has these bytes
            usage.feed(chunk)
        return exchange.write(chunk)

    async with contextlib.aclosing(reply):
        stale = [b"content-length"] if "transfer-encoding" in reply.headers else []
        await exchange.start_reply(reply.status, end_to_end(reply.headers.raw, stale) + own_headers, reply.reason)
        await reply.pass_on(write)
        if usage:
            usage.finish()
    await exchange.end_reply()
