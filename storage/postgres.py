"""PostgreSQL: connections, transactions, first start, and what to do when the server or another daemon hangs."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager

import psycopg
from psycopg.conninfo import make_conninfo

from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.storage import schema
from recentd.storage.database import Pool
from recentd.storage.postgres_session import LOCK_SPACE, PostgresSession
from recentd.storage.postgres_url import parse_url
from recentd.storage.store import CannotOpen

STALLED_SECONDS = 5  # a daemon that is silent for this long inside a transaction loses it, if others are waiting
_MAX_SILENCE_SECONDS = 300  # from a server that still answers other connections
_READERS = 4
_PRESENCE = LOCK_SPACE + 1  # each session holds a shared lock here, under its daemon's number, which a kill releases
_MAX_KEY = 2**31 - 1

_DEFAULTS = {
    "application_name": "recentd",
    "connect_timeout": "4",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
    "target_session_attrs": "read-write",  # a standby could miss acknowledged writes
}
# Every statement is written for index lookups. A plan made while the tables were small must not scan them later.
_SET_UP = """
    SELECT set_config(name, value, false) FROM (VALUES
        ('search_path', 'recentd'), ('jit', 'off'), ('plan_cache_mode', 'force_generic_plan'),
        ('enable_seqscan', 'off'), ('enable_hashjoin', 'off'), ('enable_mergejoin', 'off'), ('random_page_cost', '1'),
        ('idle_in_transaction_session_timeout', '30s'),
        ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'))
    ) AS settings(name, value)"""
# The idle timeout alone would miss a daemon that stopped half-way through sending a pipeline.
_END_STALLED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE wait_event_type = 'Client' AND state_change < clock_timestamp() - make_interval(secs => ?)
        AND usename = current_user AND datname = current_database() AND pid IN (
            SELECT pid FROM pg_locks
            WHERE (locktype = 'advisory' AND classid = ?)
                OR relation IN (SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('recentd')))
        AND application_name = current_setting('application_name')"""

_OUR_FAULT = ("22", "23", "42")  # classes of SQLSTATE
_DISK_FAULT = ("53100", "58", "XX", "42501")


class PostgresDatabase:
    shared = True
    now = "date_part('epoch', clock_timestamp())"
    attended = f"""EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = {_PRESENCE}
            AND objid::bigint = c.lease_holder & {_MAX_KEY})"""

    def __init__(self, url: str, holder: int) -> None:
        self._holder = holder
        parameters, self.address = parse_url(url)
        self._conninfo = make_conninfo(**_DEFAULTS | parameters | {"client_encoding": "utf8"})
        self._hung_until = 0.0
        self._writers = Pool(self._connect, 1)
        self._readers = Pool(self._connect, _READERS)
        try:
            with self.write() as transaction:
                self._prepare(transaction)
        except (Unavailable, StorageFailed) as error:
            raise CannotOpen(str(error)) from None

    def read(self, *, snapshot: bool = False) -> AbstractContextManager[PostgresSession]:
        return self._session(self._readers, "REPEATABLE READ READ ONLY" if snapshot else None)

    def write(self, *, erasing: bool = False) -> AbstractContextManager[PostgresSession]:
        return self._session(self._writers, "READ COMMITTED")

    def close(self) -> None:
        self._readers.close()
        self._writers.close()

    @contextmanager
    def _session(self, pool: Pool[PostgresSession], isolation: str | None) -> Iterator[PostgresSession]:
        try:
            with pool.connection() as session:
                if isolation:
                    session.execute(f"BEGIN ISOLATION LEVEL {isolation}")
                yield session
                if isolation:
                    session.execute("COMMIT")
                session.settle()
        except psycopg.Error as error:
            # Only the first line: the details may quote a row, and the exception itself holds the password.
            reason = " ".join(str(error).partition("\n")[0].split())
            state = error.sqlstate or ""
            if state.startswith(_DISK_FAULT):
                raise StorageFailed(f"{self.address}: {reason}") from None
            if state.startswith(_OUR_FAULT):
                raise RuntimeError(f"{self.address}: {reason}") from None
            raise Unavailable(f"cannot reach {self.address}: {reason}") from None

    def _connect(self, *, probing: bool = False) -> PostgresSession:
        if time.monotonic() < self._hung_until:  # those who queued behind a time-out need not each sit through one
            raise psycopg.OperationalError("the server does not answer")
        try:
            connection = psycopg.connect(self._conninfo, autocommit=True)
        except psycopg.errors.ConnectionTimeout:
            self._hung_until = time.monotonic() + 0.5
            raise
        session = PostgresSession(connection, _give_up if probing else self._probe)
        try:
            session.execute(_SET_UP)
            session.execute(f"SELECT 1 FROM pg_advisory_lock_shared({_PRESENCE}, {self._holder & _MAX_KEY})")
            session.settle()
        except psycopg.Error:
            session.close()
            raise
        return session

    def _probe(self, silence: float) -> None:
        """Tells a slow statement from a hung server, and frees the locks of daemons that have stalled."""
        if silence > _MAX_SILENCE_SECONDS:
            _give_up(silence)
        with closing(self._connect(probing=True)) as session:
            session.execute(_END_STALLED, STALLED_SECONDS, LOCK_SPACE)
            session.settle()

    def _prepare(self, transaction: PostgresSession) -> None:
        execute = transaction.execute
        execute(f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, -1)")  # daemons may start together
        tables = {row[0] for row in execute("SELECT tablename FROM pg_tables WHERE schemaname = 'recentd'")}
        if "format" in tables:
            version = max((row[0] for row in execute("SELECT version FROM recentd.format")), default=0)
            if version != schema.VERSION:
                raise CannotOpen(f"{self.address} {schema.wrong_version(version)}; it was left untouched")
            return
        if tables:
            raise CannotOpen(f"the schema recentd of {self.address} holds another program's tables")
        # IF NOT EXISTS would still ask for the right to create schemas.
        if not list(execute("SELECT 1 FROM pg_namespace WHERE nspname = 'recentd'")):
            execute("CREATE SCHEMA recentd")
        execute(f"CREATE TABLE format AS SELECT {schema.VERSION} AS version")
        execute("CREATE SEQUENCE ids AS integer")
        for statement in schema.statements(postgres=True):
            execute(statement)


def _give_up(silence: float) -> None:
    raise psycopg.OperationalError(f"no answer for {silence:.0f} s")
