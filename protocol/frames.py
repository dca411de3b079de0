"""Framing: a 4-byte big-endian length, then one msgpack map. Bytes in, frames out; no I/O."""

from collections.abc import Iterator

import msgspec

from recentd.protocol.errors import TooLarge
from recentd.protocol.limits import MAX_FRAME_BYTES

HEADER_BYTES = 4

_encode = msgspec.msgpack.Encoder().encode


def encode_frame(value: object) -> bytes:
    body = _encode(value)
    _check_size(len(body))
    return len(body).to_bytes(HEADER_BYTES) + body


class FrameReader:
    """Collects received bytes and yields the body of each complete frame."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes) -> Iterator[bytearray]:
        """Raises TooLarge on a header past the limit, after which the stream cannot be trusted."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= HEADER_BYTES:
            size = int.from_bytes(buffer[:HEADER_BYTES])
            _check_size(size)
            end = HEADER_BYTES + size
            if len(buffer) < end:
                return
            if 2 * end > len(buffer):  # the smaller part is copied, since megabytes would hold up the event loop
                body, buffer = buffer, buffer[end:]
                self._buffer = buffer
                del body[end:], body[:HEADER_BYTES]
            else:
                body = buffer[HEADER_BYTES:end]
                del buffer[:end]
            yield body


def _check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise TooLarge(f"a frame of {size:,} bytes is past the frame size limit of {MAX_FRAME_BYTES:,}")
