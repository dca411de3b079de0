"""The socket's file: claiming its path, and making it with the right owner and mode."""

import contextlib
import grp
import os
import re
import secrets
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from recentd.actors.config import StartupError
from recentd.actors.runtime.locks import explained, locked

MAX_SOCKET_PATH = 107 if sys.platform == "linux" else 103
_MAX_GROUP_ID = 2**32 - 2


@contextlib.contextmanager
def claim_socket(path: Path) -> Iterator[None]:
    """Makes sure that `path` is free and stays so. A stale socket is removed; any other file is left alone."""
    if (length := len(os.fsencode(path))) > MAX_SOCKET_PATH:
        raise StartupError(f"the socket path is too long, {length} bytes where {MAX_SOCKET_PATH} fit: {path}")
    in_use = f"the socket {path} is in use"
    with explained(f"cannot use the socket {path}"):
        if os.path.lexists(path) and not path.is_socket():
            raise StartupError(f"{path} exists and is not a socket")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(f"{path}.lock", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with locked(descriptor, f"{in_use} by another recentd"):
        with explained(f"cannot use the socket {path}"), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(path))
            except (FileNotFoundError, ConnectionRefusedError):
                path.unlink(missing_ok=True)
            else:
                raise StartupError(f"{in_use} by another program")
        yield


@contextlib.contextmanager
def listening(path: Path, group: str | None) -> Iterator[socket.socket]:
    """The socket gets its name last, so whoever sees it can connect."""
    draft = path.with_name(f".{secrets.token_hex(8)}"[: max(2, len(os.fsencode(path.name)))])
    with socket.socket(socket.AF_UNIX) as server:
        with explained(f"cannot listen on {path}"):
            server.bind(str(draft))
            try:
                server.listen(socket.SOMAXCONN)
                server.setblocking(False)
                if group:
                    os.chown(draft, -1, _group_id(group))
                draft.chmod(0o660 if group else 0o600)
                draft.rename(path)
            except BaseException:
                draft.unlink()
                raise
        try:
            yield server
        finally:
            path.unlink(missing_ok=True)


def _group_id(group: str) -> int:
    """As `chgrp` reads it: a name, or else a number, which in a container often has no name."""
    try:
        return grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        if re.fullmatch(r"[0-9]{1,10}", group) and int(group) <= _MAX_GROUP_ID:
            return int(group)
        raise LookupError(f"no such group: {group!r}") from None
