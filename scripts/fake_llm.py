"""A scriptable model server on loopback HTTP, speaking chat completions, Responses and Anthropic messages.

    with FakeLLM() as llm:                      # serves from a background thread; give the daemon `llm.url`
        llm.script(Reply("rate_limit", retry_after=1), "cut_off")   # the next two requests
        llm.when("marker", Reply(hold=True))    # every request whose prompt holds the marker
        llm.default = Reply(latency=0.2)        # all others; also a kind's name, or a function of the request
        llm.wait_for_requests(3)                # blocks; from trio, use `trio.to_thread.run_sync`
        llm.release()                           # answers the held requests

`python -m recentd.scripts.fake_llm` prints its URL and records no requests. `GET /control` gives its counters, and
`POST /control` takes the fields of `Control`, such as `{"default": {"kind": "server_error"}}`, and gives them too.
"""

import asyncio
import contextlib
import socket
import threading
from collections import deque
from collections.abc import Callable
from typing import Self, cast
from urllib.parse import urlsplit

import click
import h11
import msgspec
from msgspec import Struct

from recentd.actors.compaction.tokens import encoding
from recentd.scripts.testing.fake_replies import (
    Kind,
    Received,
    Reply,
    ToolCall,
    api_of,
    http_reply,
    parse_request,
    respond,
)

__all__ = ["FakeLLM", "Received", "Reply", "ToolCall"]

Behaviour = Reply | Kind | Callable[[Received], Reply]

_TRICKLE_SECONDS = 0.05


class Control(Struct, forbid_unknown_fields=True):
    default: Reply | None = None
    script: list[Reply] = []
    when: dict[str, Reply | None] = {}
    release: bool = False


class FakeLLM:
    def __init__(self, default: Behaviour = "ok", *, port: int = 0, record: bool = True) -> None:
        self.default = default
        self.requests: list[Received] = []  # empty unless `record`
        self.count = 0
        self.in_flight = 0
        self.most_in_flight = 0
        self.dropped = 0  # requests whose client hung up before the whole reply
        self._record = record
        self._script: deque[Behaviour] = deque()
        self._rules: dict[str, Behaviour] = {}
        self._held: list[Callable[[], None]] = []
        self._connections: set[_Connection] = set()
        self._changed = threading.Condition()
        self._socket = socket.create_server(("127.0.0.1", port), backlog=4_096)
        self.port: int = self._socket.getsockname()[1]
        self.origin = f"http://127.0.0.1:{self.port}"  # the base URL for Anthropic's SDK
        self.url = f"{self.origin}/v1"  # for OpenAI's, and for the daemon with either API

    def __enter__(self) -> Self:
        encoding()
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve()], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._loop.close()

    def script(self, *behaviours: Behaviour) -> None:
        """Queues one behaviour for each of the next requests that match no marker."""
        self._script.extend(behaviours)

    def when(self, marker: str, behaviour: Behaviour | None) -> None:
        """Sets, or with None removes, the behaviour for prompts that hold `marker`."""
        rules = {**self._rules, marker: behaviour}
        self._rules = {marker: behaviour for marker, behaviour in rules.items() if behaviour}

    def reset(self) -> None:
        """Answers what is held, and forgets all behaviours and counts."""
        with self._changed:
            self.default, self._rules, self.requests = "ok", {}, []
            self._script.clear()
            self.count = self.dropped = self.most_in_flight = 0
        self.release()

    def release(self) -> None:
        """Answers the requests that are held now."""
        with self._changed:
            held, self._held = self._held, []
        for answer in held:
            self._loop.call_soon_threadsafe(answer)

    def wait_until(self, condition: Callable[[], object], timeout: float = 30) -> None:
        """`condition` is tried whenever a request arrives, is answered or is dropped."""
        with self._changed:
            if not self._changed.wait_for(condition, timeout):
                raise TimeoutError(f"still waiting after {timeout} s: {self.counters()}")

    def wait_for_requests(self, count: int = 1, timeout: float = 30) -> None:
        self.wait_until(lambda: self.count >= count, timeout)

    def wait_for_drops(self, count: int = 1, timeout: float = 30) -> None:
        self.wait_until(lambda: self.dropped >= count, timeout)

    def counters(self) -> dict[str, int]:
        return {
            "requests": self.count,
            "in_flight": self.in_flight,
            "most_in_flight": self.most_in_flight,
            "dropped": self.dropped,
        }

    async def _serve(self) -> None:
        server = await self._loop.create_server(lambda: _Connection(self), sock=self._socket, backlog=4_096)
        await self._stop.wait()
        server.close()
        # A connection that was just accepted takes a few turns of the loop to appear, and one to close.
        while self._connections or len(asyncio.all_tasks()) > 1:
            for connection in self._connections:
                connection.transport.abort()
            await asyncio.sleep(0)

    def _handle(self, connection: "_Connection", head: h11.Request, body: bytes) -> None:
        try:
            if urlsplit(head.target).path == b"/control":
                self._control(msgspec.json.decode(body or b"{}", type=Control))
                connection.send(*http_reply(200, self.counters()))
            elif api := api_of(head):
                self._complete(connection, parse_request(self.count + 1, api, head, body, exact=self._record))
            else:
                connection.send(*http_reply(*self._answer_other(head, body)))
        except msgspec.DecodeError as error:
            connection.send(*http_reply(400, {"error": {"message": str(error)}}))

    def _answer_other(self, head: h11.Request, body: bytes) -> tuple[int, object]:
        """The status and body for a request that asks for no completion."""
        return 404, {"error": {"message": "no such path"}}

    def _control(self, control: Control) -> None:
        self.default = control.default or self.default
        self.script(*control.script)
        for marker, reply in control.when.items():
            self.when(marker, reply)
        if control.release:
            self.release()

    def _complete(self, connection: "_Connection", request: Received) -> None:
        with self._changed:
            reply = self._choose(request)
            self.count += 1
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            if self._record:
                self.requests.append(request)
            connection.request = request
            connection.answer(request, reply)
            self._changed.notify_all()

    def _choose(self, request: Received) -> Reply:
        behaviour = next((rule for marker, rule in self._rules.items() if marker in request.prompt), None)
        behaviour = behaviour or (self._script.popleft() if self._script else self.default)
        if isinstance(behaviour, str):
            return Reply(behaviour)
        return behaviour if isinstance(behaviour, Reply) else behaviour(request)

    def _finish(self, connection: "_Connection", *, dropped: bool) -> None:
        with self._changed:
            if connection.request:
                connection.request.dropped = dropped
                connection.request = None
                self.in_flight -= 1
                self.dropped += dropped
                self._changed.notify_all()


class _Connection(asyncio.Protocol):
    """One client's connection. h11 parses and writes the HTTP."""

    def __init__(self, llm: FakeLLM) -> None:
        self._llm = llm
        self._http = h11.Connection(h11.SERVER)
        self._head: h11.Request
        self._body: list[bytes] = []
        self.request: Received | None = None  # the one that is not answered yet

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._llm._connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._llm._connections.discard(self)
        self._llm._finish(self, dropped=True)

    def data_received(self, data: bytes) -> None:
        self._http.receive_data(data)
        self._read_request()

    def _read_request(self) -> None:
        try:
            while (event := self._http.next_event()) not in (h11.NEED_DATA, h11.PAUSED):
                if isinstance(event, h11.Request):
                    self._head, self._body = event, []
                elif isinstance(event, h11.Data):
                    self._body.append(event.data)
                else:
                    self._llm._handle(self, self._head, b"".join(self._body))
                    return
        except h11.RemoteProtocolError:
            self.transport.close()

    def send(self, head: h11.Response, body: bytes) -> None:
        self._write(head, h11.Data(b"" if self._head.method == b"HEAD" else body), h11.EndOfMessage())

    def _write(self, *events: h11.Event) -> None:
        self.transport.write(b"".join(self._http.send(event) or b"" for event in events))
        if self._http.our_state is h11.MUST_CLOSE:
            self.transport.close()
        elif self._http.our_state is h11.DONE:
            self._http.start_next_cycle()
            if self._http.trailing_data[0]:  # the client has already sent its next request
                asyncio.get_running_loop().call_soon(self._read_request)

    def answer(self, request: Received, reply: Reply) -> None:
        head, pieces = respond(request, reply)
        interval = reply.interval
        if reply.kind == "trickle":
            pieces, interval = [bytes([byte]) for piece in pieces for byte in piece], _TRICKLE_SECONDS
        events: deque[h11.Event] = deque([head, *map(h11.Data, pieces)])
        if reply.after:
            self._write(*(events.popleft() for _ in range(min(1 + reply.after, len(events)))))

        def go_on() -> None:
            if not self.request or reply.kind == "hang":
                return
            if reply.kind == "disconnect":
                self._llm._finish(self, dropped=False)
                self.transport.abort()
            elif interval and len(events) > 1:
                self._write(events.popleft())
                asyncio.get_running_loop().call_later(interval, go_on)
            else:
                self._llm._finish(self, dropped=False)
                self._write(*events, h11.EndOfMessage())

        if reply.hold:
            self._llm._held.append(go_on)
        elif reply.latency:
            asyncio.get_running_loop().call_later(reply.latency, go_on)
        else:
            go_on()


def serve_until_interrupted(llm: FakeLLM) -> None:
    with llm, contextlib.suppress(KeyboardInterrupt):
        click.echo(llm.url)
        threading.Event().wait()


@click.command()
@click.option("--port", default=0, help="The loopback port; by default, a free one.")
@click.option("--latency", default=0.0, help="Seconds before each reply.")
@click.option("--tokens", default=Reply().tokens, help="The size of a summary, where the prompt allows that much.")
def main(port: int, latency: float, tokens: int) -> None:
    """Serves a fake model until it is interrupted, and prints its base URL."""
    serve_until_interrupted(FakeLLM(Reply(latency=latency, tokens=tokens), port=port, record=False))


if __name__ == "__main__":
    main()
