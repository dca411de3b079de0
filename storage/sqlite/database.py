"""SQLite: connections, transactions and checkpoints of the write-ahead log."""

import functools
import sqlite3
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from operator import length_hint
from pathlib import Path

from recentd.protocol.errors import StorageFailed
from recentd.protocol.limits import MIB
from recentd.storage.sql import migrations
from recentd.storage.sql.database import ROWS, Pool, Row
from recentd.storage.sqlite.file import connect, prepare, wal_of
from recentd.storage.sqlite.scrub import scrub_logged, scrub_part, wal_is_past, wal_salt
from recentd.storage.store import CannotOpen, ScrubProgress

_READERS = 8
_MAX_PARAMETERS = 32_766
_CACHED_STATEMENTS = 1_024
_MAX_CACHED_BYTES = 24 * MIB
_BYTES_PER_PARAMETER = 150
_WAL_BYTES = 4 * MIB  # the size at which the log is checkpointed, which holds up every write
_BUSY_SECONDS = 5.0
_SHORT_WAIT_SECONDS = 0.02  # these two are waits for readers, during which nothing is written
_SCRUB_WAIT_SECONDS = 0.005
_SCRUB_STEP_BYTES = 4 * MIB
_RETRY_SECONDS = 1.0


@functools.lru_cache(maxsize=256)
def _with_values(sql: str, rows: int, columns: int) -> str:
    before, _, after = ROWS.split(sql)
    marks = f"({','.join('?' * columns)})"
    return f"{before}VALUES {','.join([marks] * rows)}{after}"


class _Session:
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
                PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = {2 * _WAL_BYTES};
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


class SqliteDatabase:
    shared = False
    now_sql = "0"  # leases end with the process
    holder_connected_sql = "true"

    def __init__(self, path: Path) -> None:
        self.address = str(path)
        self._wal = wal_of(path)
        self._writers = Pool(lambda: _Session(path), 1)
        self._readers = Pool(lambda: _Session(path), _READERS)
        self._retry_at = 0.0  # after a checkpoint that was blocked
        self._closed = False
        self._salt: bytes | None = None  # of the log, while it names pages that we have yet to scrub
        # A checkpoint by another program scrubs nothing, and loses the list of pages. Then, and at each start, any
        # page may be unscrubbed: the next erasure goes through the file from this offset on.
        self._unscrubbed_from: int | None = 0
        try:
            with ExitStack() as stack:
                prepare(path)
                # Closing any descriptor of the file would drop SQLite's locks on it, so this one is closed last.
                self._file = stack.enter_context(path.open("r+b", buffering=0)).fileno()
                # The last connection to close checkpoints the log unscrubbed, so this one outlives the pools'.
                last_to_close = stack.enter_context(closing(_Session(path)))
                last_to_close.execute("PRAGMA journal_mode = WAL")
                _migrate(last_to_close)
                self._scrub_due = bool(last_to_close.execute("SELECT id FROM scrub_due"))
                self._wal_file = stack.enter_context(self._wal.open("rb", buffering=0)).fileno()
                [(self._page_size,)] = last_to_close.execute("PRAGMA page_size")
                self._open_files = stack.pop_all()
        except (sqlite3.Error, OSError) as error:
            raise CannotOpen(f"cannot open {path}: {error}") from None
        self._checkpoint(wait=0, truncate=True)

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
                if erasing:
                    self._scrub_due = True
                    session.execute("INSERT OR IGNORE INTO scrub_due VALUES (1)")
                changed = session.changed()
                session.execute("COMMIT")
                if changed:
                    self._detect_wal_reset()
        except StorageFailed:
            self._checkpoint(wait=0, truncate=True)  # on a full disk, this may make the room that a delete needs
            raise
        self._limit_wal_size()

    def scrub(self) -> ScrubProgress:
        if not self._scrub_due:
            return "done"
        if not self._checkpoint(wait=_SCRUB_WAIT_SECONDS, truncate=True, scrub_more=True):
            return "blocked"
        if self._unscrubbed_from is not None:
            return "more"
        self._scrub_due = False
        with suppress(StorageFailed), self.write() as session:  # if this fails, the next start only scrubs again
            session.execute("DELETE FROM scrub_due")
        return "done"

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._checkpoint(wait=_SHORT_WAIT_SECONDS, truncate=True)
        self._readers.close()
        self._writers.close()
        self._open_files.close()

    @contextmanager
    def _session(self, pool: Pool[_Session]) -> Iterator[_Session]:
        try:
            with pool.connection() as session:
                yield session
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError, sqlite3.DataError):
            raise  # a bug in recentd, not a disk error
        except (sqlite3.DatabaseError, OSError) as error:
            raise StorageFailed(f"{self.address}: {error}") from error

    def _checkpoint(self, *, wait: float, truncate: bool = False, scrub_more: bool = False) -> bool:
        """Moves the log into the database and scrubs it. False on a disk error, or if readers block past `wait`."""
        with suppress(StorageFailed), self._session(self._writers) as session, session.busy_timeout(wait):
            version = session.execute("PRAGMA data_version")
            [(busy, frames, moved)] = session.execute("PRAGMA wal_checkpoint(RESTART)")
            if not moved == frames >= 0:
                return False
            session.execute("BEGIN IMMEDIATE")
            # With the log all moved and the write lock held, no other program can change the file under us.
            unchanged = session.execute("PRAGMA data_version") == version
            if unchanged:
                self._scrub_pages(frames, scrub_more)
            session.execute("COMMIT")
            if truncate:
                session.execute("PRAGMA shrink_memory")  # cached pages are unscrubbed, and would be logged again
                if not busy:
                    [(busy, _, _)] = session.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return unchanged and not busy
        return False

    def _scrub_pages(self, frames: int, more: bool) -> None:
        if self._salt is not None:
            self._detect_wal_reset()
        if frames:
            scrub_logged(self._file, self._wal, frames, self._page_size)
        self._salt = None
        if more and self._unscrubbed_from is not None:
            self._unscrubbed_from = scrub_part(self._file, self._unscrubbed_from, _SCRUB_STEP_BYTES, self._page_size)

    def _detect_wal_reset(self) -> None:
        """Notices when the log has started over before we scrubbed its pages."""
        salt = wal_salt(self._wal_file)
        if not salt or self._salt not in (None, salt):
            self._unscrubbed_from = 0
        self._salt = salt

    def _limit_wal_size(self) -> None:
        with suppress(OSError):
            due = wal_is_past(self._wal_file, _WAL_BYTES, self._page_size) and time.monotonic() > self._retry_at
            if due and not self._checkpoint(wait=_SHORT_WAIT_SECONDS):
                self._retry_at = time.monotonic() + _RETRY_SECONDS


def _migrate(session: _Session) -> None:
    if session.execute("PRAGMA user_version") != [(migrations.VERSION,)]:
        session.execute("BEGIN IMMEDIATE")
        [(found,)] = session.execute("PRAGMA user_version")
        migrations.migrate(session.execute, migrations.SQLITE, found)
        session.execute("COMMIT")
