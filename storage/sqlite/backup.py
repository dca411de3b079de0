"""A consistent copy of a SQLite store, which a daemon may be writing to."""

import errno
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from recentd.protocol.errors import StorageFailed
from recentd.storage.sqlite.file import connect, publish
from recentd.storage.sqlite.scrub import scrub_whole
from recentd.storage.store import CannotOpen


def backup(database: Path, to: Path) -> None:
    """Writes one private, self-contained file, whole or not at all. An existing `to` is a FileExistsError."""
    if not database.is_file():
        raise CannotOpen(f"there is no database at {database}")
    if os.path.lexists(to):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(to))
    with tempfile.TemporaryDirectory(dir=to.parent, prefix=".recentd-backup-") as folder:
        draft = Path(folder, to.name)
        draft.touch(mode=0o600)
        try:
            with closing(connect(database, "mode=ro")) as source, closing(connect(draft, "mode=rw")) as copy:
                source.backup(copy)  # in one step, which reads one snapshot
                [(page_size,)] = source.execute("PRAGMA page_size")
        except sqlite3.Error as error:
            raise StorageFailed(f"cannot copy {database} to {to}: {error}") from error
        scrub_whole(draft, page_size)
        publish(draft, to)
