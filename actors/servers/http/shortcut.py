"""Taking the chunks of a streamed reply past httpx, whose layers and timers cost more than the rest of relaying them.

A chunked body stays valid when whole chunks are taken out of it. So httpx still reads the start, the end and whatever
does not arrive as whole chunks, and it still finds every fault.
"""

import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio

Write = Callable[[bytes], Awaitable[None]]

_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,8})\r\n")


class Shortcut:
    def __init__(self, read: Callable[[int], Awaitable[bytes]], write: Write) -> None:
        self._read = read
        self._write = write
        self._expected: bytes | None = None
        self._between_chunks = False

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        """What httpx calls for more bytes. It returns only those that it could not pass on itself."""
        while True:
            data = await self._read(max_bytes)
            content = _content(data)
            if not (content and self._between_chunks):
                self._between_chunks = False
                # From inside a chunk, httpx would give the start of `data`, which must not pass for its content.
                self._expected = content if content and not data.startswith(content) else None
                return data
            await self._write(content)

    def note_decoded(self, piece: bytes) -> None:
        """If httpx finds just the content that we found, it too stands between two chunks."""
        self._between_chunks, self._expected = piece == self._expected, None


def _content(data: bytes) -> bytes | None:
    """None unless `data` is whole chunks, without the empty one that ends a body."""
    pieces, at = [], 0
    while at < len(data):
        if not (size := _CHUNK_SIZE.match(data, at)):
            return None
        start = size.end()
        end = start + int(size[1], 16)
        if end == start or not data.startswith(b"\r\n", end):
            return None
        pieces.append(data[start:end])
        at = end + 2
    return b"".join(pieces)


@contextlib.contextmanager
def shortcut_on(network: Any, write: Write) -> Iterator[Shortcut]:
    """`network` is httpx's stream under a reply. Its reads then have no time limit, so the caller needs one."""
    sock = network.get_extra_info("socket")

    async def read_plain(max_bytes: int) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(sock)
            try:
                return os.read(sock.fileno(), max_bytes)
            except BlockingIOError:
                continue

    shortcut = Shortcut(network.read if network.get_extra_info("ssl_object") else read_plain, write)
    network.read = shortcut.read
    try:
        yield shortcut
    finally:
        del network.read
