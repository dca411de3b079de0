"""The long part of a checkpoint, which runs beside the commits: copying the log's pages into the database."""

import logging
import os
import sqlite3
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from recentd.storage.sqlite.session import SqliteSession


class Copier:
    """Only the thread that writes may use it."""

    def __init__(self, path: Path, database: int, reader: SqliteSession) -> None:
        self._path = path
        self._database = database
        self._reader = reader
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._copying: Future[None] | None = None

    @property
    def has_copied(self) -> bool:
        return self._copying is not None and self._copying.done()

    def start(self) -> None:
        """Call it just before a commit. Until `finish`, another call does nothing.

        An open read keeps that commit out of the copy. A log that is all copied would start over, and so lose the
        list of the pages to scrub.
        """
        if self._copying is None:
            self._reader.end_read()  # in case the last call failed halfway
            self._reader.execute("BEGIN")
            self._reader.execute("SELECT used FROM ids")
            self._copying = self._thread.submit(self._copy)

    def finish(self) -> None:
        """Waits for the copy, if there is one."""
        if copying := self._copying:
            self._copying = None
            copying.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _copy(self) -> None:
        try:
            with closing(SqliteSession(self._path)) as session:
                session.execute("PRAGMA wal_checkpoint(PASSIVE)")
            os.fsync(self._database)  # SQLite leaves that to the checkpoint that reaches the end of the log
        except sqlite3.DatabaseError:
            pass  # nothing counts as copied, so the writer's checkpoint does it all
        except OSError as error:
            # SQLite takes the pages as copied, and the kernel may have dropped them. Closing would delete the log,
            # which has the only good copy. The next start copies all of it again.
            logging.getLogger("recentd").error("cannot sync the database", extra={"fields": {"error": error.strerror}})
            os._exit(1)
        finally:
            self._reader.end_read()
