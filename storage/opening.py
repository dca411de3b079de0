"""Chooses the back end."""

from pathlib import Path

from recentd.storage.sql_store import SqlStore
from recentd.storage.sqlite import SqliteDatabase
from recentd.storage.sqlite_file import FILE_NAME
from recentd.storage.store import Store


def open_store(data: Path, url: str | None) -> Store:
    """The store at `url`, or else the one in the folder `data`. Creates it if it is not there, or raises CannotOpen."""
    return SqlStore(SqliteDatabase(data / FILE_NAME), daemon=b"")
