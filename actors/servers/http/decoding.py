"""Decoding request bodies, within limits."""

import gzip
import io
import zlib
from collections.abc import Callable

import trio
import zstandard

from recentd.actors.servers.http import limits
from recentd.actors.servers.http.errors import too_large

_DECOMPRESSORS: dict[bytes, Callable[[bytes, int], bytes]] = {
    b"gzip": lambda data, most: gzip.GzipFile(fileobj=io.BytesIO(data)).read(most),
    b"deflate": lambda data, most: zlib.decompressobj().decompress(data, most),
    b"zstd": lambda data, most: zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read(most),
}
UNREADABLE_ENCODING = "the body is not gzip, deflate or zstd that can be read"
_THREADS = trio.CapacityLimiter(2)  # a small body may grow to the limit before it is counted


async def decompress(data: bytes, encoding: bytes) -> bytes | None:
    """None if the encoding is unknown or the data is damaged. Raises Refusal past the limit."""
    if encoding not in _DECOMPRESSORS:
        return None
    try:
        most = limits.MAX_BODY_BYTES + 1
        plain = await trio.to_thread.run_sync(_DECOMPRESSORS[encoding], data, most, limiter=_THREADS)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        return None
    if len(plain) > limits.MAX_BODY_BYTES:
        raise too_large(limits.MAX_BODY_BYTES)
    return plain or None


def has_too_many_values(json: bytes) -> bool:
    """An estimate from above, made before any of them takes memory."""
    return len(json) > limits.MAX_BODY_VALUES and json.count(b",") > limits.MAX_BODY_VALUES
