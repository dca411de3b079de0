"""`DATA/conversations/NAME/recent.json`: each conversation's current context, for people and other programs.

The daemon recognises its own files by a signature: a last line of spaces and tabs, which JSON readers skip. It encodes
the conversation's id and a checksum. It is in the same file as the content, so a crash cannot separate the two.
The version line before it is encoded in the same way, and tells which state of the conversation the file shows.
"""

import os
import re
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path

import msgspec

from recentd.storage.records import Head

_FILE_NAME = "recent.json"
_PLAIN_NAME = re.compile(r"[a-z0-9_-]{1,255}")
_SIGNATURE = re.compile(rb"[ \t]{64}\n")
_SIGNATURE_BYTES = 65
_TO_WHITESPACE = bytes.maketrans(b"01", b" \t")
_TO_BITS = bytes.maketrans(b" \t", b"01")
_SWEEP_FOLDERS = 500
# Indenting can make a deeply nested message a hundred times as large.
_MAX_INDENTED_BYTES = 16 * 1024
_MAX_INDENTED_GROWTH = 4


def folder_name(name: str) -> str:
    """A plain name stands for itself. Any other gets a dot, which no plain name has, and a hash."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    hint = re.sub(r"[^a-z0-9_-]", "_", name[:40].lower())
    return f"{hint}.{sha256(name.encode()).hexdigest()[:32]}"


class RecentFiles:
    """Every method blocks, and raises OSError when the disk refuses. One thread at a time may change files."""

    def __init__(self, data: Path) -> None:
        self._root = data / "conversations"
        self._temp_file = self._root / ".draft"  # one name, so a leftover is easy to find
        self._folders_to_sweep: list[str] = []
        self._temp_file.unlink(missing_ok=True)

    def write(self, head: Head, budget: int, messages: Sequence[bytes]) -> Path | None:
        """Replaces the file with these msgpack messages, the context at `head` under the default `budget`.

        Returns where a foreign file was moved, if one was.
        """
        folder = self._root / folder_name(head.name)
        path = folder / _FILE_NAME
        body = [*_json_array(messages), _version_line(head, budget)]
        if not folder.is_dir():
            self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700)
        try:
            with open(self._temp_file, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as draft:
                draft.writelines([*body, _signature(folder.name, head.id, body)])
            moved = _move_aside(path) if _is_foreign(path) else None
            self._temp_file.replace(path)
        except OSError:
            self._temp_file.unlink(missing_ok=True)
            raise
        return moved

    def remove(self, name: str) -> None:
        """Removes the conversation's folder, except for files that the daemon did not write."""
        _remove(self._root / folder_name(name))

    def outdated(self, heads: Sequence[Head], budget: int) -> list[str]:
        """The names whose file is missing, or was not written for that head and default budget."""

        def current(head: Head) -> bool:
            version_line = _version_line(head, budget)
            path = f"{self._root}/{folder_name(head.name)}/{_FILE_NAME}"
            return _tail(path, len(version_line) + _SIGNATURE_BYTES).startswith(version_line)

        return [head.name for head in heads if not current(head)]

    def exists(self, name: str) -> bool:
        return os.path.exists(f"{self._root}/{folder_name(name)}/{_FILE_NAME}")

    def sweep(self, heads_of: Callable[[Sequence[int]], list[Head]], budget: int) -> list[str]:
        """Removes the files of conversations that another daemon deleted, and names those that are `outdated`.

        Each call looks at a bounded number of folders, and the next one goes on from there.
        """
        if not self._folders_to_sweep and self._root.is_dir():
            self._folders_to_sweep = os.listdir(self._root)
        folders = [self._root / name for name in self._folders_to_sweep[-_SWEEP_FOLDERS:]]
        del self._folders_to_sweep[-_SWEEP_FOLDERS:]
        owners = {folder: owner for folder in folders if (owner := _signed_id(folder / _FILE_NAME))}
        heads = heads_of(list(owners.values()))
        existing = {head.id for head in heads}
        for folder, owner in owners.items():
            if owner not in existing:
                _remove(folder)
        return self.outdated(heads, budget)


def _json_array(messages: Sequence[bytes]) -> Iterator[bytes]:
    """In pieces, because other threads wait for each call into msgspec. A long or deep message takes one line."""
    yield b"["
    for index, message in enumerate(messages):
        yield b",\n  " if index else b"\n  "
        compact = msgspec.json.encode(msgspec.msgpack.decode(message))
        if len(compact) > _MAX_INDENTED_BYTES:
            yield compact
        else:
            indented = msgspec.json.format(compact, indent=2).replace(b"\n", b"\n  ")
            yield indented if len(indented) <= _MAX_INDENTED_GROWTH * len(compact) else compact
    yield b"\n]\n" if messages else b"]\n"


def _version_line(head: Head, budget: int) -> bytes:
    return _as_whitespace(zlib.crc32(msgspec.msgpack.encode((head, budget))))


def _signature(folder: str, conversation: int, body: Iterable[bytes | memoryview]) -> bytes:
    checksum = zlib.crc32(folder.encode())
    for piece in body:
        checksum = zlib.crc32(piece, checksum)
    return _as_whitespace(conversation, checksum)


def _as_whitespace(*numbers: int) -> bytes:
    return "".join(f"{number:032b}" for number in numbers).encode().translate(_TO_WHITESPACE) + b"\n"


def _id_in_signature(signature: bytes) -> int:
    return int(signature[:32].translate(_TO_BITS), 2) if _SIGNATURE.fullmatch(signature) else 0


def _signed_id(path: Path) -> int:
    return _id_in_signature(_tail(path, _SIGNATURE_BYTES))


def _tail(path: Path | str, size: int) -> bytes:
    """The last bytes of a file, or none if it is shorter or cannot be read."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb", buffering=0) as file:
                file.seek(-size, os.SEEK_END)
                return file.read(size)
    return b""


def _is_foreign(path: Path) -> bool:
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return True
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        return True
    body, signature = memoryview(content)[:-_SIGNATURE_BYTES], content[-_SIGNATURE_BYTES:]
    # The files are not synced, so a power cut can leave one of ours empty.
    return bool(content) and signature != _signature(path.parent.name, _id_in_signature(signature), [body])


def _move_aside(path: Path) -> Path:
    names = (path.with_name(f"recent.foreign-{number}.json") for number in count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))


def _remove(folder: Path) -> None:
    if not _is_foreign(folder / _FILE_NAME):
        with suppress(FileNotFoundError, NotADirectoryError):
            (folder / _FILE_NAME).unlink()
    with suppress(OSError):  # it is not there, or not empty
        folder.rmdir()
