"""The store, for both databases: its reads are here and its writes in `writes`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from msgspec.msgpack import decode
from msgspec.structs import replace

from recentd.protocol.replies import JobRecord, Listing
from recentd.storage.changes import AnyWrite, Discard, WriteResult
from recentd.storage.past import P, Past, kind_of, unpacked
from recentd.storage.records import (
    BreakerState,
    ConversationBackoff,
    Entry,
    Head,
    Indexed,
    Layout,
    Memo,
    Receipt,
    Settings,
    Stored,
    Tally,
)
from recentd.storage.search import index, owner_index, vectors
from recentd.storage.search.records import OwnerIndexed, Unembedded, VectorBlock
from recentd.storage.sql import pieces, prefixes
from recentd.storage.sql.database import Database, Row, Session, xor_generation
from recentd.storage.sql.identity import DaemonIdentity
from recentd.storage.sql.schema import BACKOFF, LAYOUT, MAX_N, SETTINGS, id_range, name_columns, owner_column, row_id
from recentd.storage.sql.writes import drafts
from recentd.storage.sql.writes.group import apply_group
from recentd.storage.store import Match, ScrubProgress

_LOAD = f"""
    SELECT c.id, row_version, created, last, updated, backlog, tally,
        (SELECT body FROM documents WHERE id = (c.id << 32) + {SETTINGS}),
        (SELECT body FROM documents WHERE id = (c.id << 32) + {LAYOUT}),
        (SELECT body FROM documents WHERE id = (c.id << 32) + {BACKOFF}),
        (SELECT body FROM memos WHERE id BETWEEN c.id << 32 AND (c.id << 32) + last ORDER BY id DESC LIMIT 1)
    FROM names n JOIN conversations c ON c.id = n.id WHERE stem = ? AND digest = ?"""
_MESSAGE_RANGES = f"""
    WITH v(low, high) AS (ROWS(bigint, bigint))
    SELECT id & {MAX_N}, time, tokens, message FROM v CROSS JOIN messages WHERE id BETWEEN v.low AND v.high"""
# Ids have no gaps, so a walk from one end stops at the byte limit without looking at the rest of the range.
_WALK = """
    WITH RECURSIVE walk(id, bytes) AS (
        SELECT id, {size} FROM {table} t
        WHERE id = (SELECT {start}(id) FROM {table} WHERE id BETWEEN ? AND ?)
        UNION ALL
        SELECT t.id, bytes + {size} FROM walk CROSS JOIN {table} t
        WHERE t.id = walk.id + {step} AND bytes <= ? AND walk.id <> ?)
    SELECT {seq}, time, tokens, message FROM {table}
    WHERE id BETWEEN (SELECT min(id) FROM walk) AND (SELECT max(id) FROM walk) ORDER BY id"""
_OLDEST_MESSAGES = _WALK.format(table="messages", start="min", step=1, seq=f"id & {MAX_N}", size=pieces.MESSAGE_BYTES)
_NEWEST_MESSAGES = _WALK.format(table="messages", start="max", step=-1, seq=f"id & {MAX_N}", size=pieces.MESSAGE_BYTES)
_DISPLACED = _WALK.format(table="displaced", start="min", step=1, seq="seq", size="CAST(length(message) AS bigint)")
_LISTINGS = """
    SELECT stem, rest, last, created, updated, backlog FROM names n CROSS JOIN conversations c
    WHERE c.id = n.id AND stem BETWEEN ? AND ? AND (stem, rest) >= (?, ?) AND (stem, rest) < (?, ?)
    ORDER BY stem, rest LIMIT ?"""
_OWNED_LISTINGS = """
    WITH owned AS (
        SELECT stem, rest, last, created, updated, backlog FROM owners o CROSS JOIN names n CROSS JOIN conversations c
        WHERE owner = ? AND n.id = o.id AND c.id = o.id)
    SELECT * FROM owned WHERE (stem, rest) >= (?, ?) AND (stem, rest) < (?, ?) ORDER BY stem, rest LIMIT ?"""
_HEADS = "SELECT stem, rest, c.id, row_version, created FROM names n CROSS JOIN conversations c WHERE c.id = n.id"
_MEMOS = """
    SELECT body FROM memos
    WHERE id <= (SELECT (id << 32) + last FROM conversations WHERE id = ?) AND id BETWEEN ? AND ? ORDER BY id"""
_PAST = "SELECT kind, through, since, body FROM past WHERE conversation = ? AND {} ORDER BY kind, through LIMIT {}"
_PAST_PAGE = 20


class SqlStore:
    def __init__(self, database: Database, daemon: bytes, holder: int) -> None:
        self._database = database
        self._identity = DaemonIdentity(database, daemon, holder)

    @property
    def shared(self) -> bool:
        return self._database.shared

    @property
    def address(self) -> str:
        return self._database.address

    def commit(self, writes: Sequence[AnyWrite]) -> list[WriteResult]:
        with self._database.write(erasing=any(write.erases for write in writes)) as transaction:
            return apply_group(transaction, self._identity, writes)

    def scrub(self) -> ScrubProgress:
        with self._database.read() as session:
            draft = drafts.abandoned(session, self._identity)
        if not draft:
            return self._database.scrub()
        with self._database.write(erasing=True) as transaction:
            apply_group(transaction, self._identity, [Discard(draft)])
        return "more"

    def load(self, name: str) -> Stored | None:
        stem, _, digest = name_columns(name)
        with self._database.read(snapshot=True) as session:
            found = list(session.execute(_LOAD, stem, digest))
            if not found:
                return None
            conversation, version, created, last, updated, backlog, tally, settings, layout, backoff, memo = found[0]
            settings = decode(settings, type=Settings) if settings else Settings(generation=0)
            layout = decode(layout, type=Layout) if layout else Layout()
            backoff = decode(backoff, type=ConversationBackoff | None) if backoff else None
            if tally:
                tally = decode(tally, type=Tally)
            else:  # a fork, or a conversation of format 1, whose earlier layouts and prompts are not known
                since = last if layout.start or layout.clips else 0
                tally = Tally(_tokens(session, conversation, settings.system + 1), layout_since=since)
            rows = session.batch(
                _MESSAGE_RANGES, [id_range(conversation, *seqs) for seqs in _window_ranges(settings, layout, last)]
            )
            entries = pieces.whole_entries(session, conversation, sorted(rows))
        return Stored(
            head=Head(name, conversation, version ^ session.server_start, created),
            last=last,
            updated=updated,
            backlog=bool(backlog),
            settings=xor_generation(settings, session),
            layout=layout,
            memo=decode(memo, type=Memo) if memo else None,
            entries=entries,
            backoff=backoff and xor_generation(backoff, session),
            tally=tally,
        )

    def head(self, name: str) -> Head | None:
        stem, _, digest = name_columns(name)
        with self._database.read() as session:
            rows = session.execute(f"{_HEADS} AND stem = ? AND digest = ?", stem, digest)
            return next(iter(_heads(session, rows)), None)

    def heads(self, after: int, limit: int) -> list[Head]:
        with self._database.read() as session:
            return _heads(session, session.execute(f"{_HEADS} AND n.id > ? ORDER BY n.id LIMIT ?", after, limit))

    def entries(self, conversation: int, first: int, last: int, *, max_bytes: int, newest: bool = False) -> list[Entry]:
        with self._database.read(snapshot=True) as session:
            low, high = id_range(conversation, first, min(last, drafts.last_visible(session, conversation) or 0))
            sql, end = (_NEWEST_MESSAGES, low) if newest else (_OLDEST_MESSAGES, high)
            return pieces.whole_entries(session, conversation, session.execute(sql, low, high, max_bytes, end))

    def displaced(self, conversation: int, skip: int, limit: int, *, max_bytes: int) -> tuple[list[Entry], bool]:
        low, high = id_range(conversation, skip + 1, skip + limit)
        with self._database.read(snapshot=True) as session:
            page = session.execute(_DISPLACED, low, high, max_bytes, high)
            newest = session.execute("SELECT max(id) FROM displaced WHERE id BETWEEN ? AND ?", *id_range(conversation))
        entries = [Entry(*row) for row in page]
        [(newest_id,)] = newest
        return entries, (newest_id or 0) > row_id(conversation, skip + len(entries))

    def memo(self, conversation: int, through: int) -> Memo | None:
        if through < 0:
            return None
        bodies = self._bodies(f"{_MEMOS} DESC LIMIT 1", conversation, *id_range(conversation, 0, through))
        return decode(bodies[0], type=Memo) if bodies else None

    def memos(self, conversation: int, after: int, limit: int) -> list[Memo]:
        bodies = self._bodies(f"{_MEMOS} LIMIT ?", conversation, *id_range(conversation, after + 1), limit)
        return [decode(body, type=Memo) for body in bodies]

    def tokens(self, conversation: int, first: int) -> int:
        with self._database.read() as session:
            return _tokens(session, conversation, first)

    def receipt(self, conversation: int, key: bytes) -> Receipt | None:
        sql = """
            SELECT key, content, seq FROM conversations c CROSS JOIN receipts
            WHERE c.id = ? AND conversation = c.id AND key = ? AND seq <= last"""
        with self._database.read() as session:
            return next((Receipt(*row) for row in session.execute(sql, conversation, key)), None)

    def past_part(self, conversation: int, kind: type[P], at: int) -> P | None:
        with self._database.read() as session:
            rows = list(session.execute(_PAST.format("kind = ? AND through >= ?", 1), conversation, kind_of(kind), at))
        return next((cast(P, unpacked(body)) for _, _, since, body in rows if since <= at), None)

    def all_past(self, conversation: int) -> Iterator[Past]:
        sql, after = _PAST.format("(kind, through) > (?, ?)", _PAST_PAGE), (0, 0)
        while True:
            with self._database.read() as session:
                rows = list(session.execute(sql, conversation, *after))
            if not rows:
                return
            yield from (Past(since, through, unpacked(body)) for _, through, since, body in rows)
            after = rows[-1][:2]

    def secret(self) -> bytes:
        with self._database.read() as session:
            [(text,)] = session.execute("SELECT hex FROM secret")
        return bytes.fromhex(text)

    def longest_match(self, hashes: Sequence[bytes], name_prefix: str) -> Match | None:
        with self._database.read(snapshot=True) as session:
            return prefixes.longest_match(session, hashes, name_prefix)

    def shared_length(self, conversation: int, hashes: Sequence[bytes]) -> int:
        with self._database.read() as session:
            return prefixes.shared_length(session, hashes, id_range(conversation))

    def jobs(self, conversation: int, limit: int) -> list[JobRecord]:
        sql = f"""
            SELECT body, j.id = c.lease_job AND {self._identity.lease_active_sql} FROM conversations c CROSS JOIN jobs j
            WHERE c.id = ? AND j.conversation = c.id ORDER BY j.id DESC LIMIT ?"""
        with self._database.read() as session:
            rows = [(decode(body, type=JobRecord), live) for body, live in session.execute(sql, conversation, limit)]
        return [job if live or job.outcome != "running" else replace(job, outcome="interrupted") for job, live in rows]

    def listings(self, prefix: str, after: str | None, limit: int, owner: str | None = None) -> list[Listing]:
        # Adding NUL gives the first name after `after`. The byte FF sorts after all UTF-8.
        low = name_columns(prefix if after is None else max(prefix, after + "\0"))[:2]
        stem, rest, _ = name_columns(prefix)
        high = (stem, rest + b"\xff") if rest else (stem + b"\xff", b"")
        with self._database.read() as session:
            if owner is None:
                rows = session.execute(_LISTINGS, low[0], high[0], *low, *high, limit)
            else:
                rows = session.execute(_OWNED_LISTINGS, owner_column(owner), *low, *high, limit)
        return [
            Listing((stem + rest).decode(), last, created, updated, bool(backlog))
            for stem, rest, last, created, updated, backlog in rows
        ]

    def backlog(self) -> list[str]:
        sql = f"""
            SELECT stem, rest FROM conversations c CROSS JOIN names n
            WHERE backlog = 1 AND NOT ({self._identity.lease_active_sql}) AND n.id = c.id"""
        with self._database.read() as session:
            return [(stem + rest).decode() for stem, rest in session.execute(sql)]

    def heads_of(self, conversations: Sequence[int]) -> list[Head]:
        with self._database.read() as session:
            rows = session.batch(f"{_HEADS} AND n.id IN (ROWS(bigint))", [(each,) for each in conversations])
            return _heads(session, rows)

    def indexed(self, conversation: int, terms: Sequence[str]) -> Indexed:
        with self._database.read(snapshot=True) as session:
            return index.look_up(session, conversation, terms)

    def owners(self, conversations: Sequence[int]) -> dict[int, bytes]:
        sql = "SELECT id, owner FROM owners WHERE id IN (ROWS(bigint))"
        with self._database.read() as session:
            return {row[0]: row[1] for row in session.batch(sql, [(conversation,) for conversation in conversations])}

    def owner_indexed(self, owner: bytes, terms: Sequence[str]) -> OwnerIndexed:
        with self._database.read(snapshot=True) as session:
            return owner_index.look_up(session, owner, terms)

    def unembedded(self, model: str, conversations: Sequence[int]) -> list[Unembedded]:
        with self._database.read() as session:
            return vectors.unembedded(session, model, conversations)

    def vectors(self, model: str, ranges: Sequence[tuple[int, int, int]]) -> list[VectorBlock]:
        with self._database.read() as session:
            return vectors.blocks(session, model, ranges)

    def index_needs_sweep(self) -> bool:
        with self._database.read() as session:
            return index.needs_sweep(session)

    def breaker_state(self) -> BreakerState:
        bodies = self._bodies("SELECT body FROM outages WHERE daemon = ?", self._identity.daemon)
        return decode(bodies[0], type=BreakerState) if bodies else BreakerState()

    def close(self) -> None:
        self._database.close()

    def _bodies(self, sql: str, *parameters: object) -> list[bytes]:
        with self._database.read() as session:
            return [row[0] for row in session.execute(sql, *parameters)]


def _heads(session: Session, rows: Iterable[Row]) -> list[Head]:
    return [
        Head((stem + rest).decode(), conversation, version ^ session.server_start, created)
        for stem, rest, conversation, version, created in rows
    ]


def _tokens(session: Session, conversation: int, first: int) -> int:
    sql = "SELECT CAST(coalesce(sum(tokens), 0) AS bigint) FROM messages WHERE id BETWEEN ? AND ?"
    last = drafts.last_visible(session, conversation) or 0
    [(tokens,)] = session.execute(sql, *id_range(conversation, first, last))
    return int(tokens)


def _window_ranges(settings: Settings, layout: Layout, last: int) -> list[tuple[int, int]]:
    """The ranges of seqs that a load reads. They do not overlap."""
    ranges = [(1, settings.system)]
    ranges += [(pin, pin) for pin in set(settings.pins) if settings.system < pin < layout.start]
    first = max(layout.start, settings.system + 1)
    for clipped in sorted({clip.seq for clip in layout.clips}.difference(settings.pins)):
        if clipped >= first:
            ranges.append((first, clipped - 1))
            first = clipped + 1
    return [*ranges, (first, last)]
