"""One SQLite connection."""

import functools
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from operator import length_hint
from pathlib import Path

from recentd.protocol.limits import MIB
from recentd.storage.sql.database import ROWS, Row
from recentd.storage.sqlite.file import connect

_MAX_PARAMETERS = 32_766
_CACHED_STATEMENTS = 1_024
_MAX_CACHED_BYTES = 24 * MIB
_BYTES_PER_PARAMETER = 150
_KEPT_WAL_BYTES = 8 * MIB  # overwriting the log's file is quicker than growing it
_BUSY_SECONDS = 5.0


@functools.lru_cache(maxsize=256)
def _with_values(sql: str, rows: int, columns: int) -> str:
    before, _, after = ROWS.split(sql)
    marks = f"({','.join('?' * columns)})"
    return f"{before}VALUES {','.join([marks] * rows)}{after}"


class SqliteSession:
    postgres = False
    server_start = 0

    def __init__(self, path: Path) -> None:
        self._connection = connect(path, "mode=rw", timeout=_BUSY_SECONDS, cached_statements=_CACHED_STATEMENTS)
        self._cached: dict[str, int] = {}
        self._cached_bytes = 0
        self._changes = 0
        try:
            self._connection.executescript(f"""
                PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
                PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = {_KEPT_WAL_BYTES};
                PRAGMA wal_autocheckpoint = 0;""")
        except sqlite3.Error:
            self.close()
            raise

    def execute(self, sql: str, *parameters: object) -> list[Row]:
        size = _BYTES_PER_PARAMETER * len(parameters) + sum(map(length_hint, parameters))
        self._cached_bytes += size - self._cached.get(sql, 0)
        self._cached[sql] = size
        return self._connection.execute(sql, parameters).fetchall()

    def batch(self, sql: str, rows: Sequence[Row]) -> list[Row]:
        # One statement for many rows, because each step of sqlite3 gives up the GIL and then has to queue for it.
        if not rows:
            return []
        most = _MAX_PARAMETERS // len(rows[0])
        if len(rows) > most:
            return [row for start in range(0, len(rows), most) for row in self.batch(sql, rows[start : start + most])]
        return self.execute(_with_values(sql, len(rows), len(rows[0])), *chain.from_iterable(rows))

    def lock(self, names: Collection[str], conversations: Collection[int]) -> None:
        """The transaction already holds the whole database."""

    def new_ids(self, count: int) -> list[Row]:
        self.execute("UPDATE ids SET used = used + ?", count)
        [(used,)] = self.execute("SELECT used FROM ids")
        return [(used - back,) for back in reversed(range(count))]

    def end_read(self) -> None:
        """Does nothing outside a transaction."""
        self._connection.rollback()

    def changed(self) -> bool:
        """Whether any row was written since the last call."""
        before, self._changes = self._changes, self._connection.total_changes
        return before != self._changes

    @contextmanager
    def busy_timeout(self, seconds: float) -> Iterator[None]:
        self.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")
        yield
        self.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")

    def usable(self) -> bool:
        # A cached statement keeps a copy of its last parameters, and only closing the connection frees them.
        return self._cached_bytes < _MAX_CACHED_BYTES

    def close(self) -> None:
        self._connection.close()
