"""Chooses the back end."""

import os
import secrets
import socket
from hashlib import sha256
from pathlib import Path

from recentd.storage.sql.store import SqlStore
from recentd.storage.sqlite.database import SqliteDatabase
from recentd.storage.sqlite.file import FILE_NAME
from recentd.storage.store import CannotOpen, Store


def open_store(data: Path, url: str | None) -> Store:
    """The store at `url`, or else the one in the folder `data`. Creates it if it is not there, or raises CannotOpen."""
    holder = 1 + secrets.randbelow(1 << 62)
    if url is None:
        return SqlStore(SqliteDatabase(data / FILE_NAME), b"", holder)
    try:
        from recentd.storage.postgres.database import PostgresDatabase
    except ImportError:
        raise CannotOpen("a PostgreSQL store needs psycopg: pip install 'recentd[postgres]'") from None
    daemon = sha256(os.fsencode(f"{socket.gethostname()}:{data.absolute()}")).digest()
    return SqlStore(PostgresDatabase(url, holder), daemon, holder)
