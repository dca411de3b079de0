"""SQLite: connections, transactions and the upkeep of the write-ahead log."""

import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from operator import length_hint
from pathlib import Path

from recentd.protocol.errors import StorageFailed
from recentd.protocol.limits import MIB
from recentd.storage.database import ROWS, Pool, Row
from recentd.storage.sqlite_file import connect, prepare, wal_of
from recentd.storage.store import CannotOpen

_READERS = 8
_MAX_PARAMETERS = 32_766
_CACHED_STATEMENTS = 1_024
_MAX_CACHED_BYTES = 24 * MIB
_BYTES_PER_PARAMETER = 150
_WAL_BYTES = 16 * MIB  # a checkpoint is tried at this size, and forced at four times it
_BUSY_SECONDS = 5.0
_TIDY_EVERY_SECONDS = 1.0


class _Session:
    postgres = False

    def __init__(self, path: Path) -> None:
        self._connection = connect(path, "mode=rw", timeout=_BUSY_SECONDS, cached_statements=_CACHED_STATEMENTS)
        self._cached: dict[str, int] = {}
        self._cached_bytes = 0
        try:
            [(page_size,)] = self.execute("PRAGMA page_size")
            self._connection.executescript(f"""
                PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
                PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = {_WAL_BYTES + 2 * MIB};
                PRAGMA wal_autocheckpoint = {_WAL_BYTES // page_size};""")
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
        results: list[Row] = []
        if rows:
            before, _, after = ROWS.split(sql)
            marks = f"({','.join('?' * len(rows[0]))})"
            most = _MAX_PARAMETERS // len(rows[0])
            for start in range(0, len(rows), most):
                part = rows[start : start + most]
                values = ",".join([marks] * len(part))
                results += self.execute(f"{before}VALUES {values}{after}", *chain.from_iterable(part))
        return results

    def lock(self, names: Collection[str], conversations: Collection[int]) -> None:
        """The transaction already holds the whole database."""

    def new_ids(self, count: int) -> list[Row]:
        self.execute("UPDATE ids SET used = used + ?", count)
        [(used,)] = self.execute("SELECT used FROM ids")
        return [(used - back,) for back in reversed(range(count))]

    def usable(self) -> bool:
        # A cached statement keeps a copy of its last parameters, and only closing the connection frees them.
        return self._cached_bytes < _MAX_CACHED_BYTES

    def close(self) -> None:
        self._connection.close()


class SqliteDatabase:
    shared = False
    now = "0"  # leases end with the process

    def __init__(self, path: Path) -> None:
        self.address = str(path)
        self._wal = wal_of(path)
        self._writers = Pool(lambda: _Session(path), 1)
        self._readers = Pool(lambda: _Session(path), _READERS)
        self._wal_checked = time.monotonic()
        self._retry: threading.Thread | None = None
        self._closing = threading.Event()
        try:
            prepare(path)
            # While this is open, closing another connection never has the log rebuilt, which a full disk forbids.
            self._anchor = _Session(path)
            self._anchor.execute("PRAGMA journal_mode = WAL")
            self._anchor.execute("SELECT used FROM ids")
        except (sqlite3.Error, OSError) as error:
            raise CannotOpen(f"cannot open {path}: {error}") from None
        self._empty_wal(wait=0)  # the last run may have died between an erasure and its checkpoint

    @contextmanager
    def read(self, *, snapshot: bool = False) -> Iterator[_Session]:
        with self._session(self._readers) as session:
            if snapshot:
                session.execute("BEGIN")
            yield session
            if snapshot:
                session.execute("COMMIT")

    @contextmanager
    def write(self, *, erasing: bool = False) -> Iterator[_Session]:
        try:
            with self._session(self._writers) as session:
                session.execute("BEGIN IMMEDIATE")
                yield session
                session.execute("COMMIT")
        except StorageFailed:
            self._empty_wal(wait=0)  # on a full disk, this may make the room that a delete needs
            raise
        if erasing:
            self._leave_no_trace()
        elif time.monotonic() > self._wal_checked + _TIDY_EVERY_SECONDS:
            self._bound_wal()

    def close(self) -> None:
        self._closing.set()
        if self._retry:
            self._retry.join()
        self._readers.close()
        self._writers.close()
        self._anchor.close()

    @contextmanager
    def _session(self, pool: Pool[_Session]) -> Iterator[_Session]:
        try:
            with pool.connection() as session:
                yield session
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise  # our fault, not the disk's
        except sqlite3.DatabaseError as error:
            raise StorageFailed(f"{self.address}: {error}") from error

    def _empty_wal(self, *, wait: float) -> bool:
        """Moves the log into the database and cuts it to nothing, unless a reader stays longer than `wait` seconds."""
        with suppress(StorageFailed), self._session(self._writers) as session:
            session.execute(f"PRAGMA busy_timeout = {wait * 1000:.0f}")
            [(busy, _, _)] = session.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            session.execute(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000:.0f}")
            return not busy
        return False

    def _bound_wal(self) -> None:
        """Readers that keep overlapping would keep the log from ever starting over."""
        with suppress(OSError):
            if self._wal.stat().st_size > 4 * _WAL_BYTES:
                self._empty_wal(wait=0.1)
        self._wal_checked = time.monotonic()

    def _leave_no_trace(self) -> None:
        """The log still holds what was erased. A backup can pin it: then keep trying, without stalling turns."""

        def retry() -> None:
            while not self._closing.wait(_TIDY_EVERY_SECONDS) and not self._empty_wal(wait=0.05):
                pass

        if not self._empty_wal(wait=_BUSY_SECONDS) and not (self._retry and self._retry.is_alive()):
            self._retry = threading.Thread(target=retry, name="recentd-checkpoint", daemon=True)
            self._retry.start()
