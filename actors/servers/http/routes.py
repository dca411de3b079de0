"""Which handler a request goes to."""

from http import HTTPStatus

import attrs

from recentd.actors.router import Router
from recentd.actors.servers.http import json_api
from recentd.actors.servers.http.access import Access
from recentd.actors.servers.http.apis import provider_of
from recentd.actors.servers.http.apis.providers import OPENAI
from recentd.actors.servers.http.errors import Refusal
from recentd.actors.servers.http.exchange import Exchange
from recentd.actors.servers.http.gateway import Gateway


@attrs.frozen
class Routes:
    access: Access
    router: Router
    gateway: Gateway

    async def serve(self, exchange: Exchange) -> None:
        """Raises Refusal or ClientGone."""
        self.access.refuse_web_pages(exchange)
        if exchange.path == b"/healthz":
            await exchange.reply_json(HTTPStatus.OK, b'{"status":"ok"}')
        elif exchange.path.startswith(json_api.PREFIX):
            self.access.admit_to_json_api(exchange)
            await json_api.serve(exchange, self.router)
        else:
            self.access.admit_to_gateway(exchange)
            await self.gateway.serve(exchange)

    def error_body(self, exchange: Exchange | None, refusal: Refusal) -> bytes:
        if exchange and exchange.path.startswith(json_api.PREFIX):
            return json_api.error_body(refusal)
        return (provider_of(exchange) if exchange else OPENAI).error_body(refusal)
