"""File locks, so that two daemons never share a data folder or a socket."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from recentd.actors.config import StartupError


@contextlib.contextmanager
def claim_folder(data: Path) -> Iterator[None]:
    with explained(f"cannot use the data folder {data}"):
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(data, os.O_RDONLY)
    with locked(descriptor, f"another recentd is using the data folder {data}"):
        if not os.access(data, os.W_OK | os.X_OK):
            raise StartupError(f"the data folder {data} is not writable")
        yield


@contextlib.contextmanager
def locked(descriptor: int, taken: str) -> Iterator[None]:
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(taken) from None
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StartupError(f"{what}: {error.strerror or error}") from None
    except LookupError as error:
        raise StartupError(f"{what}: {error}") from None
