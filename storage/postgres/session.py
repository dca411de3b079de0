"""One PostgreSQL connection, which sends its statements in pipelines.

It drives libpq through `psycopg.pq`, because psycopg's own pipeline and adaptation cost too much. Median CPU time of
the calling thread for one commit, with psycopg 3.3 (binary), prepared statements and a server on a Unix socket:

    appends in the group    this module    psycopg's pipeline    added to the daemon's CPU time for a turn
    1                       0.23 ms        0.62 ms               about 55% (of 0.70 ms)
    32                      0.54 ms        0.96 ms               about 5% (of 0.26 ms, with 32 clients)

Also, psycopg's cursors have no time limit on waiting for a server that hangs. Here `on_silence` can end the wait.
"""

import re
import select
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import Any
from zlib import crc32

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from recentd.protocol.limits import MIB
from recentd.storage.sql.database import ROWS, Row

LOCK_SPACE = int.from_bytes(b"rcnt")  # the first key of our advisory locks
_NAME_LOCKS = 512  # names share locks, so that a large group cannot fill the server's lock table
_SILENCE_SECONDS = 3
_MAX_BUFFER_BYTES = 8 * MIB

_INT32 = struct.Struct(">i").pack
_TYPES: dict[str, tuple[int, Callable[[Any], bytes]]] = {  # the oid, and the binary form of a value
    "bigint": (20, struct.Struct(">q").pack),
    "float8": (701, struct.Struct(">d").pack),
    "text": (25, str.encode),
    "bytea": (17, bytes),
}
_TYPE_OF = {int: "bigint", float: "float8", str: "text", bytes: "bytea"}


class PostgresSession:
    postgres = True
    server_start = 0

    def __init__(self, connection: psycopg.Connection[Any], on_silence: Callable[[float], None]) -> None:
        """`on_silence` is called with the seconds since the server last sent anything. It raises to stop waiting."""
        self._connection = connection
        self._pq = connection.pgconn
        self._on_silence = on_silence
        self._loader = Transformer(connection)
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
        self._pending_results: list[list[Row]] = []  # one for each command sent, to be filled
        self._buffer_too_large = False
        self._poll = select.poll()
        self._pq.enter_pipeline_mode()

    def execute(self, sql: str, *parameters: object) -> Iterable[Row]:
        types = [_TYPES[_TYPE_OF[type(parameter)]] for parameter in parameters]
        values = [dump(parameter) for (_, dump), parameter in zip(types, parameters, strict=True)]
        return self._send(sql, tuple(oid for oid, _ in types), values)

    def batch(self, sql: str, rows: Sequence[Row]) -> Iterable[Row]:
        if not rows:
            return ()
        before, columns, after = ROWS.split(sql)
        types = columns.split(", ")
        arrays = [_array(name, column) for name, column in zip(types, zip(*rows, strict=True), strict=True)]
        marks = ", ".join(f"?::{name}[]" for name in types)
        return self._send(f"{before}SELECT * FROM unnest({marks}){after}", (), arrays)

    def lock(self, names: Collection[str], conversations: Collection[int]) -> None:
        # Every daemon takes names before rows, and each kind in rising order.
        locks = sorted({crc32(name.encode()) % _NAME_LOCKS for name in names})
        sql = f"SELECT count(pg_advisory_xact_lock({LOCK_SPACE}, n::int)) FROM (ROWS(bigint)) AS v(n)"
        self.batch(sql, [(lock,) for lock in locks])
        sql = """
            SELECT count(*) FROM (ROWS(bigint)) AS v(id),
                LATERAL (SELECT FROM conversations c WHERE c.id = v.id FOR UPDATE) AS locked"""
        self.batch(sql, [(conversation,) for conversation in sorted(conversations)])

    def new_ids(self, count: int) -> Iterable[Row]:
        return self.execute("SELECT nextval('ids') FROM generate_series(1, ?)", count)

    def sync(self) -> None:
        """Sends what is queued and reads every result. After an error, the session can only be closed."""
        if not self._pending_results:
            return
        self._pq.pipeline_sync()
        while self._pq.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        results, self._pending_results = iter(self._pending_results), []
        while (result := self._next_result()).status != ExecStatus.PIPELINE_SYNC:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
            rows = next(results)
            if result.ntuples:
                self._loader.set_pgresult(result)
                rows += self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)

    def usable(self) -> bool:
        # An idle connection has something to read only if the server has hung up.
        self._poll.register(self._pq.socket, select.POLLIN)
        return not self._buffer_too_large and not self._poll.poll(0)

    def close(self) -> None:
        self._connection.close()

    def _send(self, sql: str, oids: tuple[int, ...], values: list[bytes]) -> Iterator[Row]:
        name = self._prepared.get((sql, oids))
        if name is None:
            name = self._prepared[sql, oids] = b"s%d" % len(self._prepared)
            numbers = count(1)
            self._pq.send_prepare(name, re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode(), oids)
            self._pending_results.append([])
        self._pq.send_query_prepared(name, values, [Format.BINARY] * len(values), Format.BINARY)
        self._buffer_too_large |= sum(map(len, values)) > _MAX_BUFFER_BYTES  # libpq's buffer never shrinks
        self._pending_results.append([])
        return self._rows_after_sync(self._pending_results, self._pending_results[-1])

    def _rows_after_sync(self, pipeline: list[list[Row]], rows: list[Row]) -> Iterator[Row]:
        if pipeline is self._pending_results:
            self.sync()
        yield from rows

    def _next_result(self) -> PGresult:
        for _ in range(2):  # each command's result is followed by one None
            while self._pq.is_busy():
                self._wait(select.POLLIN)
            if (result := self._pq.get_result()) is not None:
                return result
        raise psycopg.OperationalError("the connection was lost")

    def _wait(self, events: int) -> None:
        self._poll.register(self._pq.socket, events)
        silence = 0
        while not self._poll.poll(_SILENCE_SECONDS * 1000):
            silence += _SILENCE_SECONDS
            self._on_silence(silence)
        self._pq.consume_input()


def _array(name: str, values: Sequence[Any]) -> bytes:
    """PostgreSQL's binary form of a one-dimensional array without nulls."""
    oid, dump = _TYPES[name]
    items = list(map(dump, values))
    header = struct.pack(">5i", 1, 0, oid, len(items), 1)
    return b"".join(chain([header], chain.from_iterable(zip(map(_INT32, map(len, items)), items, strict=True))))
