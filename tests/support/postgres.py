"""A real PostgreSQL server on a private socket, and the fixtures that hand out databases on it.

Every test run loads this module, so psycopg is imported only where it is used.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote

import pytest

PASSWORD = "hunter2-Secret"


def _programs():
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if on_path or debian:
        return Path(on_path or debian[-1]).resolve().parent
    reason = "PostgreSQL is not installed (on Debian: apt-get install postgresql)"
    return pytest.fail(reason) if os.environ.get("CI") == "true" else pytest.skip(reason)


class Postgres:
    def __init__(self, *, durable=False):
        self._fsync = f"fsync={durable}"  # tests crash only the server, never the machine, so they do without
        self._programs = _programs()
        self._folder = Path(tempfile.mkdtemp(prefix="recentd-pg-", dir="/tmp"))  # short enough for a socket
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:  # the server refuses to run as root
            shutil.chown(self._folder, "postgres")
            self._as_user |= {"user": "postgres", "group": "postgres", "extra_groups": []}
        self._process = None
        self._numbers = count()

    def __enter__(self):
        initdb = [self._programs / "initdb", "--no-sync", "--username=admin", "--encoding=UTF8", "--locale=C"]
        subprocess.run([*initdb, "--auth=trust", "data"], check=True, stdout=subprocess.DEVNULL, **self._as_user)
        (self._folder / "data/pg_hba.conf").write_text(
            "local all,replication admin trust\nlocal all all scram-sha-256\n"
        )
        self.start()
        self.sql(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'")
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        import psycopg

        options = ["-D", "data", "-k", self._folder, "-c", "listen_addresses=", "-c", self._fsync, "-p", "5432"]
        log = self._folder / "log"
        with log.open("ab") as file:
            self._process = subprocess.Popen([self._programs / "postgres", *options], stderr=file, **self._as_user)
        while True:
            with suppress(psycopg.OperationalError):
                self.sql("SELECT 1")
                return
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.02)

    def stop(self):
        """As in a crash: connections are dropped, and the next start recovers from the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    @contextmanager
    def frozen(self):
        """The server keeps its sockets open and answers nothing."""
        pids = [self._process.pid, *(pid for (pid,) in self.sql("SELECT pid FROM pg_stat_activity"))]

        def send(number):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def connect(self, url=None):
        """As the owner of the database at `url`, or else as the superuser."""
        import psycopg

        return psycopg.connect(url or f"host={self._folder} port=5432 user=admin dbname=postgres", autocommit=True)

    def sql(self, statement, url=None):
        with self.connect(url) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def dump(self, url):
        """Plain SQL, without psql's own commands."""
        command = [self._programs / "pg_dump", "--inserts", "--no-owner", url]
        lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith(("\\", "--")))

    @contextmanager
    def failing_over(self):
        """What is written inside the block is lost: the server is replaced by a copy from before it."""
        data, copy = self._folder / "data", self._folder / "copy"
        command = [self._programs / "pg_basebackup", "-h", self._folder, "-p", "5432", "-U", "admin", "-D", copy]
        subprocess.run([*command, "--no-sync", "--checkpoint=fast"], check=True, **self._as_user)
        yield
        self.stop()
        shutil.rmtree(data)
        copy.rename(data)
        self.start()

    def new_database(self):
        """The URL of an empty database, for a user who owns it and is no superuser."""
        name = f"db{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} OWNER app")
        return f"postgresql://app:{PASSWORD}@{quote(str(self._folder), safe='')}:5432/{name}"


@pytest.fixture(scope="session")
def postgres():
    """Shared by all tests: one that stops the server starts it again."""
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()
