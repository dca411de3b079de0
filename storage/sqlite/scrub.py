"""Zeroes the unused middle of b-tree pages, which `secure_delete` misses.

When SQLite moves rows between pages, it can leave copies in the space between a page's cell pointers and its cells.
Deleting a row later does not reach them, and the only fix in SQL is a VACUUM of the whole store. So each checkpoint
zeroes that space in the pages it has just written. SQLite gives those bytes no meaning, so neither a reader nor a
crash can be hurt by the change. The layouts are those of https://www.sqlite.org/fileformat.html.
"""

import mmap
import os
import struct
from collections.abc import Iterable
from pathlib import Path

_WAL_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24
_PAGE_NUMBER = struct.Struct(">I")
_PAGE_HEADER = struct.Struct(">B2xHH")  # kind, cells, where the cells begin
_HEADER_BYTES_BY_KIND = {2: 12, 5: 12, 10: 8, 13: 8}


def salt_at(wal: int, size: int, page_size: int) -> bytes:
    """The salt of the frame that follows `size` bytes of pages. Empty if the file is shorter."""
    frame = _WAL_HEADER_BYTES + size // page_size * (_FRAME_HEADER_BYTES + page_size)
    return os.pread(wal, 8, frame + 8)


def wal_salt(wal: int) -> bytes:
    """Changes whenever the log starts over. Empty if the log is empty."""
    return os.pread(wal, 8, 16)


def scrub_logged(database: int, wal: Path, frames: int, page_size: int) -> None:
    """Scrubs the pages of a log whose `frames` have all been checkpointed. Nobody else may write meanwhile."""
    step = _FRAME_HEADER_BYTES + page_size
    with wal.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
        newest = {
            _PAGE_NUMBER.unpack_from(log, frame)[0]: frame + _FRAME_HEADER_BYTES
            for frame in range(_WAL_HEADER_BYTES, _WAL_HEADER_BYTES + frames * step, step)
        }
        _scrub(database, log, newest.items(), page_size)


def scrub_part(database: int, start: int, size: int, page_size: int) -> int | None:
    """Scrubs `size` bytes of pages, and gives where the next ones start. The log must be as for `scrub_logged`."""
    image = os.pread(database, size, start)  # not a map: closing that would drop SQLite's locks on the file
    _scrub(database, image, enumerate(range(0, len(image), page_size), start // page_size + 1), page_size)
    return start + size if len(image) == size else None


def scrub_whole(path: Path, page_size: int) -> None:
    """Scrubs a database that nobody has open."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
        _scrub(file.fileno(), image, enumerate(range(0, len(image), page_size), 1), page_size)
        os.fsync(file)


def _scrub(database: int, images: mmap.mmap | bytes, pages: Iterable[tuple[int, int]], page_size: int) -> None:
    """`pages` pairs each page number with the place in `images` of a copy of that page."""
    if os.pread(database, 4, 52) != bytes(4):
        return  # someone turned auto_vacuum on, whose pointer maps could pass for b-tree pages
    # Overflow and free pages start with a page number, whose first byte must not be taken for a kind.
    page_count = os.fstat(database).st_size // page_size
    header_bytes = {kind: size for kind, size in _HEADER_BYTES_BY_KIND.items() if kind << 24 > page_count}
    zeros = bytes(page_size)
    for number, at in pages:
        kind, cells, end = _PAGE_HEADER.unpack_from(images, at)
        if kind in header_bytes and number <= page_count:
            start = header_bytes[kind] + 2 * cells
            if start < end <= page_size and not zeros.startswith(images[at + start : at + end]):
                os.pwrite(database, zeros[start:end], (number - 1) * page_size + start)
