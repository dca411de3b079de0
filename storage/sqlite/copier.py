"""The long part of a checkpoint, which runs beside the commits: copying the log's pages into the database."""

import os
import sqlite3
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from recentd.storage.sqlite.session import SqliteSession


class Copier:
    """Only the thread that writes may use it."""

    def __init__(self, path: Path, database: int) -> None:
        self._database = database
        self._session, self._reader = SqliteSession(path), SqliteSession(path)
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._copying: Future[None] | None = None

    @property
    def done(self) -> bool:
        return self._copying is not None and self._copying.done()

    def start(self) -> None:
        """Does nothing if it has started already."""
        if self._copying is None:
            # An open read keeps the log from starting over, which would lose the list of the pages to scrub.
            self._reader.execute("SAVEPOINT copying")
            self._reader.execute("SELECT used FROM ids")
            self._copying = self._thread.submit(self._copy)

    def finish(self) -> None:
        """Waits for the copy, if there is one. Checkpoint and scrub before the next commit."""
        if self._copying is not None:
            self._copying.result()
            self._copying = None
        self._reader.end_read()

    def close(self) -> None:
        self._thread.shutdown()
        self._reader.close()
        self._session.close()

    def _copy(self) -> None:
        with suppress(sqlite3.DatabaseError, OSError):  # the writer's checkpoint does whatever is left
            self._session.execute("PRAGMA wal_checkpoint(PASSIVE)")
            os.fsync(self._database)  # SQLite leaves that to the checkpoint that reaches the end of the log
