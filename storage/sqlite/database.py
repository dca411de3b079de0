"""SQLite: transactions, and checkpoints of the write-ahead log."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from recentd.protocol.errors import StorageFailed
from recentd.protocol.limits import MIB
from recentd.storage.sql import migrations
from recentd.storage.sql.database import Pool
from recentd.storage.sqlite.copier import Copier
from recentd.storage.sqlite.file import prepare, wal_of
from recentd.storage.sqlite.scrub import salt_at, scrub_logged, scrub_part, wal_salt
from recentd.storage.sqlite.session import SqliteSession
from recentd.storage.store import CannotOpen, ScrubProgress

_READERS = 8
_WAL_BYTES = 6 * MIB  # commits wait for a checkpoint at this size of the log; the copier starts at half of it
_SHORT_WAIT_SECONDS = 0.02  # these two are waits for readers, during which nothing is written
_SCRUB_WAIT_SECONDS = 0.005
_SCRUB_STEP_BYTES = 4 * MIB
_RETRY_SECONDS = 1.0


class SqliteDatabase:
    shared = False
    now_sql = "0"  # leases end with the process
    holder_connected_sql = "true"

    def __init__(self, path: Path) -> None:
        self.address = str(path)
        self._wal = wal_of(path)
        self._writers = Pool(lambda: SqliteSession(path), 1)
        self._readers = Pool(lambda: SqliteSession(path), _READERS)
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
                last_to_close = stack.enter_context(closing(SqliteSession(path)))
                last_to_close.execute("PRAGMA journal_mode = WAL")
                _migrate(last_to_close)
                self._scrub_due = bool(last_to_close.execute("SELECT id FROM scrub_due"))
                self._wal_file = stack.enter_context(self._wal.open("rb", buffering=0)).fileno()
                [(self._page_size,)] = last_to_close.execute("PRAGMA page_size")
                self._copier = stack.enter_context(closing(Copier(path, self._file, last_to_close)))
                self._open_files = stack.pop_all()
        except (sqlite3.Error, OSError) as error:
            raise CannotOpen(f"cannot open {path}: {error}") from None
        self._checkpoint(wait=0, truncate=True)

    @contextmanager
    def read(self, *, snapshot: bool = False) -> Iterator[SqliteSession]:
        with self._session(self._readers) as session:
            if snapshot:
                session.execute("BEGIN")
            yield session
            session.end_read()

    @contextmanager
    def write(self, *, erasing: bool = False) -> Iterator[SqliteSession]:
        try:
            with self._session(self._writers) as session:
                session.execute("BEGIN IMMEDIATE")
                yield session
                if erasing:
                    self._scrub_due = True
                    session.execute("INSERT OR IGNORE INTO scrub_due VALUES (1)")
                changed = session.changed()
                if changed and self._needs_checkpoint(_WAL_BYTES // 2):
                    self._copier.start()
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
    def _session(self, pool: Pool[SqliteSession]) -> Iterator[SqliteSession]:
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
            self._copier.finish()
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
        if more:
            rest = self._unscrubbed_from
            rest = None if rest is None else scrub_part(self._file, rest, _SCRUB_STEP_BYTES, self._page_size)
            os.fsync(self._file)  # a routine checkpoint skips this: after a crash, every page counts as unscrubbed
            self._unscrubbed_from = rest

    def _detect_wal_reset(self) -> None:
        """Notices when the log has started over before we scrubbed its pages."""
        salt = wal_salt(self._wal_file)
        if not salt or self._salt not in (None, salt):
            self._unscrubbed_from = 0
        self._salt = salt

    def _limit_wal_size(self) -> None:
        with suppress(OSError):
            due = self._copier.has_copied or self._needs_checkpoint(_WAL_BYTES)
            if due and not self._checkpoint(wait=_SHORT_WAIT_SECONDS):
                self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _needs_checkpoint(self, most_bytes: int) -> bool:
        # The file is reused, and only current frames have the log's salt.
        is_past = bool(self._salt) and salt_at(self._wal_file, most_bytes, self._page_size) == self._salt
        return is_past and time.monotonic() > self._retry_at


def _migrate(session: SqliteSession) -> None:
    if session.execute("PRAGMA user_version") != [(migrations.VERSION,)]:
        session.execute("BEGIN IMMEDIATE")
        [(found,)] = session.execute("PRAGMA user_version")
        migrations.migrate(session.execute, migrations.SQLITE, found)
        session.execute("COMMIT")
