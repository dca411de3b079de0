"""The database file: making a new one, and checking an existing one without changing it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from recentd.protocol.limits import MIB
from recentd.storage.sql import migrations, schema
from recentd.storage.store import CannotOpen

FILE_NAME = "recentd.db"

_APPLICATION_ID = int.from_bytes(b"rcnt")
_OLDEST_SQLITE = (3, 33)  # for UPDATE FROM
_FULL_CHECK_BYTES = 16 * MIB  # a larger file is only sampled, so that start-up does not grow with it


def wal_of(path: Path) -> Path:
    return path.with_name(path.name + "-wal")


def connect(path: Path, options: str, *, timeout: float = 5.0, cached_statements: int = 0) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.absolute().as_uri()}?{options}",
        uri=True,
        timeout=timeout,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=cached_statements,
    )


def prepare(path: Path) -> None:
    """Leaves a database that can be migrated at `path`, or raises."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise CannotOpen(f"cannot open {path}: SQLite {sqlite3.sqlite_version} is too old; 3.33 or later is needed")
    if path.exists():
        inspect(path)
    elif wal_of(path).exists():
        raise CannotOpen(f"{path} is missing but {wal_of(path).name} is there; restore the one or remove the other")
    else:
        _create(path)


def inspect(path: Path) -> None:
    """Raises CannotOpen unless this is an undamaged database of this format or an older one."""
    # Even a read-only connection makes a log and its index, unless it is told that the file will not change.
    options = "mode=ro" if wal_of(path).exists() else "immutable=1"
    try:
        with closing(connect(path, options)) as connection:
            problem = _problem(connection, path.stat().st_size)
    except sqlite3.DatabaseError as error:
        damaged = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
        problem = f"is damaged ({error})" if damaged else f"cannot be read ({error})"
    if problem:
        raise CannotOpen(f"{path} {problem}; it was left untouched")


def publish(draft: Path, path: Path) -> None:
    """Renames a finished file into place, durably."""
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _problem(connection: sqlite3.Connection, size: int) -> str | None:
    if not size:
        return "is damaged (the file is empty)"
    [(application,)] = connection.execute("PRAGMA application_id")
    [(version,)] = connection.execute("PRAGMA user_version")
    if application != _APPLICATION_ID:
        return "is not a recentd database"
    if problem := migrations.format_problem(version):
        return problem
    for table in ("ids", "conversations", "names", *schema.RANGE_TABLES):
        connection.execute(f"SELECT (SELECT min(rowid) FROM {table}), (SELECT max(rowid) FROM {table})").fetchall()
    if size <= _FULL_CHECK_BYTES and connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        return "is damaged (it fails SQLite's integrity check)"
    return None


def _create(path: Path) -> None:
    """Builds it under another name, so that a file with the real name is never half made."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)  # the log and its index take their mode from it
    with closing(connect(draft, "mode=rw")) as connection:
        connection.executescript(f"""
            PRAGMA journal_mode = OFF; PRAGMA fullfsync = ON; BEGIN; PRAGMA application_id = {_APPLICATION_ID};""")
        migrations.migrate(connection.execute, migrations.SQLITE, 0)
        connection.execute("COMMIT")
    publish(draft, path)
