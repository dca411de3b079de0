"""PostgreSQL: connections, transactions, migration, and what to do when the server or another daemon hangs."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager

import psycopg
from psycopg.conninfo import make_conninfo

from recentd.protocol.errors import StorageFailed, Unavailable
from recentd.storage.postgres.session import LOCK_SPACE, PostgresSession
from recentd.storage.postgres.url import parse_url
from recentd.storage.sql import migrations
from recentd.storage.sql.database import Pool
from recentd.storage.store import CannotOpen, ScrubProgress

STALLED_SECONDS = 5  # a daemon that is silent for this long inside a transaction loses it, if others are waiting
_MAX_SILENCE_SECONDS = 300  # from a server that still answers other connections
_READERS = 4
# Each session holds two shared advisory locks until it ends. These are their first keys.
_CONNECTED_LOCK = LOCK_SPACE + 1  # the second key is the daemon's holder number
_FORMAT_LOCK = LOCK_SPACE + 2  # the second key is the format that it writes. Daemons of format 1 do not take it
_MAX_KEY = 2**31 - 1
_DISCONNECT_WAIT_SECONDS = 2.0  # for the sessions of a daemon that has just stopped to end
_SKIPPED_IDS = 10_000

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
_SESSION_SETTINGS = """
    SELECT set_config(name, value, false) FROM (VALUES
        ('search_path', 'recentd'), ('jit', 'off'), ('plan_cache_mode', 'force_generic_plan'),
        ('enable_seqscan', 'off'), ('enable_hashjoin', 'off'), ('enable_mergejoin', 'off'), ('random_page_cost', '1'),
        ('idle_in_transaction_session_timeout', '30s'),
        ('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'))
    ) AS settings(name, value)"""
# The idle timeout alone would miss a daemon that stopped half-way through sending a pipeline.
_TERMINATE_STALLED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE wait_event_type = 'Client' AND state_change < clock_timestamp() - make_interval(secs => ?)
        AND usename = current_user AND datname = current_database() AND pid IN (
            SELECT pid FROM pg_locks
            WHERE (locktype = 'advisory' AND classid = ?)
                OR relation IN (SELECT oid FROM pg_class WHERE relnamespace = to_regnamespace('recentd')))
        AND application_name = current_setting('application_name')"""

_OLDER_DAEMONS = f"""
    SELECT pid FROM pg_locks
    WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    GROUP BY pid
    HAVING bool_or(classid = {_CONNECTED_LOCK}) AND NOT bool_or(classid = {_FORMAT_LOCK} AND objid::bigint >= ?)"""
_SERVER_START = "SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint"
# A promoted replica may not know of the last ids that were given out. The first session on each server skips them.
_SKIP_IDS = f"""
    WITH new AS (UPDATE format SET server_start = ? WHERE server_start IS DISTINCT FROM ? RETURNING 1)
    SELECT setval('ids', nextval('ids') + {_SKIPPED_IDS}) FROM new"""

_BUG_STATES = ("22", "23", "42", "54")  # prefixes of SQLSTATE codes
_DISK_ERROR_STATES = ("53100", "58", "XX", "42501")


class PostgresDatabase:
    shared = True
    now_sql = "date_part('epoch', clock_timestamp())"
    holder_connected_sql = f"""EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = {_CONNECTED_LOCK}
            AND objid::bigint = c.lease_holder & {_MAX_KEY})"""

    def __init__(self, url: str, holder: int) -> None:
        self._holder = holder
        parameters, self.address = parse_url(url)
        self._conninfo = make_conninfo(**_DEFAULTS | parameters | {"client_encoding": "utf8"})
        self._hung_until = 0.0
        self._writers = Pool(self._connect, 1)
        self._readers = Pool(self._connect, _READERS)
        try:
            with closing(Pool(self._connect_unchecked, 1)) as pool, self._session(pool, "READ COMMITTED") as session:
                self._migrate(session)
            with self.write():
                pass  # this connection stays, and shows a newer daemon that this one is running
        except (Unavailable, StorageFailed) as error:
            raise CannotOpen(str(error)) from None

    def read(self, *, snapshot: bool = False) -> AbstractContextManager[PostgresSession]:
        return self._session(self._readers, "REPEATABLE READ READ ONLY" if snapshot else None)

    def write(self, *, erasing: bool = False) -> AbstractContextManager[PostgresSession]:
        return self._session(self._writers, "READ COMMITTED")

    def scrub(self) -> ScrubProgress:
        return "done"  # the server's own vacuum removes old rows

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
                session.sync()
        except psycopg.Error as error:
            # Only the first line: the details may quote a row, and the exception itself holds the password.
            reason = " ".join(str(error).partition("\n")[0].split())
            state = error.sqlstate or ""
            if state.startswith(_DISK_ERROR_STATES):
                raise StorageFailed(f"{self.address}: {reason}") from None
            if state.startswith(_BUG_STATES):
                raise RuntimeError(f"{self.address}: {reason}") from None
            raise Unavailable(f"cannot reach {self.address}: {reason}") from None

    def _connect(self) -> PostgresSession:
        """The database may have been migrated, restored or failed over since the last connection."""
        session = self._connect_unchecked()
        try:
            [(version,)] = session.execute("SELECT version FROM format")
            if version != migrations.VERSION:
                raise Unavailable(
                    f"{self.address} now has format {version}, and this daemon writes {migrations.VERSION}"
                )
            [(session.server_start,)] = session.execute(_SERVER_START)
            session.execute(_SKIP_IDS, session.server_start, session.server_start)
            session.sync()
        except BaseException:
            session.close()
            raise
        return session

    def _connect_unchecked(self, *, probing: bool = False) -> PostgresSession:
        if time.monotonic() < self._hung_until:  # after one time-out, callers that were queued fail at once
            raise psycopg.OperationalError("the server does not answer")
        try:
            connection = psycopg.connect(self._conninfo, autocommit=True)
        except psycopg.errors.ConnectionTimeout:
            self._hung_until = time.monotonic() + 0.5
            raise
        session = PostgresSession(connection, _give_up if probing else self._probe)
        try:
            session.execute(_SESSION_SETTINGS)
            session.execute(f"SELECT 1 FROM pg_advisory_lock_shared({_FORMAT_LOCK}, {migrations.VERSION})")
            session.execute(f"SELECT 1 FROM pg_advisory_lock_shared({_CONNECTED_LOCK}, {self._holder & _MAX_KEY})")
            session.sync()
        except psycopg.Error:
            session.close()
            raise
        return session

    def _probe(self, silence: float) -> None:
        """Tells a slow statement from a hung server, and frees the locks of daemons that have stalled."""
        if silence > _MAX_SILENCE_SECONDS:
            _give_up(silence)
        with closing(self._connect_unchecked(probing=True)) as session:
            session.execute(_TERMINATE_STALLED, STALLED_SECONDS, LOCK_SPACE)
            session.sync()

    def _migrate(self, transaction: PostgresSession) -> None:
        execute = transaction.execute
        execute(f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, -1)")  # daemons may start together
        tables = {row[0] for row in execute("SELECT tablename FROM pg_tables WHERE schemaname = 'recentd'")}
        found = 0
        if "format" in tables:
            found = max((row[0] for row in execute("SELECT version FROM format")), default=0)
            if problem := migrations.format_problem(found):
                raise CannotOpen(f"{self.address} {problem}; it was left untouched")
            if found < migrations.VERSION:
                self._require_no_older_daemons(transaction, found)
        elif tables:
            raise CannotOpen(f"the schema recentd of {self.address} holds another program's tables")
        elif not list(execute("SELECT 1 FROM pg_namespace WHERE nspname = 'recentd'")):
            execute("CREATE SCHEMA recentd")  # IF NOT EXISTS would still ask for the right to create schemas
        migrations.migrate(execute, migrations.POSTGRES, found)

    def _require_no_older_daemons(self, transaction: PostgresSession, found: int) -> None:
        transaction.execute("LOCK TABLE format")  # one that connects from now on waits, and then sees the new format
        deadline = time.monotonic() + _DISCONNECT_WAIT_SECONDS
        while list(transaction.execute(_OLDER_DAEMONS, migrations.VERSION)):
            if time.monotonic() >= deadline:
                raise CannotOpen(
                    f"{self.address} has format {found}, and an older recentd is still connected to it;"
                    f" stop every older daemon, then start this one to upgrade it to format {migrations.VERSION}"
                )
            time.sleep(0.05)


def _give_up(silence: float) -> None:
    raise psycopg.OperationalError(f"no answer for {silence:.0f} s")
