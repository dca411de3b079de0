"""A client with no library: bytes on the socket."""

import socket

from msgspec.msgpack import decode, encode

from tests.support.waiting import PATIENCE


def framed(body):
    return len(body).to_bytes(4) + body


def frame(**request):
    return framed(encode(request))


class Wire:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(str(path))
        self._stream = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def reply(self):
        """The next reply, or None once the daemon has closed the connection."""
        try:
            header = self._stream.read(4)
        except ConnectionResetError:
            return None
        return decode(self._stream.read(int.from_bytes(header))) if header else None

    def ask(self, **request):
        self.send(frame(id=1, **request))
        return self.reply()

    def rest(self):
        """Shuts this side, and reads every reply that is still due."""
        self.socket.shutdown(socket.SHUT_WR)
        return list(iter(self.reply, None))
