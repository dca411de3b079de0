"""A scripted peer on a real Unix socket, and the three kinds of client behind one blocking face."""

import contextlib
import inspect
import socket
import socketserver
import threading

import anyio.from_thread
import msgspec

from recentd.protocol import AsyncClient, AsyncConversation, Client
from recentd.protocol.frames import FrameReader, encode_frame
from tests.support.waiting import PATIENCE


class HangUp(Exception):
    """Raised by a script to close the connection without a reply."""


def frames(connection):
    reader = FrameReader()
    while data := connection.recv(65_536):
        yield from map(msgspec.msgpack.decode, reader.feed(data))


def error(code, **details):
    return {"error": {"code": code, "message": f"scripted {code}", "details": details}}


def context(messages, cursor, keep=None):
    result = {"messages": messages, "tokens": 1, "budget": 9, "degraded": False, "seq": 1, "cursor": cursor}
    return {"result": result | {"keep": keep}}


class Peer(socketserver.ThreadingUnixStreamServer):
    """Answers each request with `script(request)`: a reply without its id, raw bytes, or None for no answer yet."""

    request_queue_size = 128

    def __init__(self, path):
        super().__init__(str(path), None)
        self.path = path
        self.script = lambda request: {"result": {"seq": len(self.requests)}}
        self.requests = []
        self.connections = []
        self._origins = {}
        self._arrived = threading.Condition()
        self._thread = threading.Thread(target=self.serve_forever, args=[0.005])
        self._thread.start()

    def finish_request(self, connection, address):
        self.connections.append(connection)
        with contextlib.suppress(HangUp, OSError):
            for request in frames(connection):
                with self._arrived:
                    self.requests.append(request)
                    self._origins[id(request)] = connection
                    self._arrived.notify_all()
                if reply := self.script(request):
                    self.answer(request, reply)

    def answer(self, request, reply):
        data = reply if isinstance(reply, bytes) else encode_frame({"id": request["id"]} | reply)
        self._origins[id(request)].sendall(data)

    def play(self, *steps):
        """One step a request, and the last for all the rest."""
        steps = list(steps)

        def script(request):
            step = steps.pop(0) if len(steps) > 1 else steps[0]
            if step is HangUp:
                raise HangUp
            return step

        self.script = script

    def relay(self, daemon, request):
        """What a real daemon answers."""
        with socket.socket(socket.AF_UNIX) as upstream:
            upstream.connect(str(daemon.socket))
            upstream.sendall(encode_frame(request))
            return next(frames(upstream))

    def wait_for(self, count):
        with self._arrived:
            assert self._arrived.wait_for(lambda: len(self.requests) >= count, PATIENCE)

    def hang_up(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def stop(self):
        self.shutdown()
        self.hang_up()
        self.server_close()
        self._thread.join()


class Awaited:
    """An async client or conversation whose methods run in a portal's event loop."""

    def __init__(self, portal, target):
        self._portal = portal
        self._target = target

    def __getattr__(self, name):
        member = getattr(self._target, name)
        if not callable(member):
            return member

        async def call(args, kwargs):
            result = member(*args, **kwargs)
            if inspect.isawaitable(result):
                result = await result
            if name == "entries":
                return [entry async for entry in result]
            return Awaited(self._portal, result) if isinstance(result, AsyncConversation) else result

        return lambda *args, **kwargs: self._portal.call(call, args, kwargs)


@contextlib.contextmanager
def open_client(kind, path, **options):
    if kind == "threads":
        with Client(path, **options) as client:
            yield client
    else:
        with anyio.from_thread.start_blocking_portal(kind) as portal:
            client = Awaited(portal, AsyncClient(path, **options))
            yield client
            client.aclose()
