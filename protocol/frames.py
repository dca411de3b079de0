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

    @property
    def expected(self) -> int:
        """The size of the frame that is under way, or 0 before its header is complete."""
        return int.from_bytes(self._buffer[:HEADER_BYTES]) if len(self._buffer) >= HEADER_BYTES else 0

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
            body = buffer[HEADER_BYTES:end]
            del buffer[:end]
            yield body


def _check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise TooLarge(f"a frame of {size:,} bytes is past the frame size limit of {MAX_FRAME_BYTES:,}")
