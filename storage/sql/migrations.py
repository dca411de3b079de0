"""The tables, as the migrations that make them. A new store runs them all; an older one runs those that it lacks.

A released migration never changes. Until the last one is released, add statements to the end of its list.
"""

from collections.abc import Callable
from typing import NamedTuple


class Dialect(NamedTuple):
    postgres: bool
    id_column: str
    clustered: str  # follows a table whose primary key is not `id`
    set_version: str


SQLITE = Dialect(False, "id INTEGER PRIMARY KEY", "WITHOUT ROWID", "PRAGMA user_version = {}")
POSTGRES = Dialect(True, "id bigint PRIMARY KEY", "", "UPDATE format SET version = {}")


def _format_1(dialect: Dialect) -> list[str]:
    id_column, clustered = dialect.id_column, dialect.clustered
    common = [
        # Every turn rewrites this row, so it holds only numbers.
        f"""CREATE TABLE conversations (
            {id_column}, version bigint NOT NULL, last bigint NOT NULL, updated float8 NOT NULL,
            backlog bigint NOT NULL, epoch bigint NOT NULL DEFAULT 0,
            lease_holder bigint NOT NULL DEFAULT 0, lease_job bigint NOT NULL DEFAULT 0,
            lease_until float8 NOT NULL DEFAULT 0)""",
        "CREATE INDEX backlogs ON conversations (id) WHERE backlog = 1",
        f"""CREATE TABLE names (
            {id_column}, stem bytea NOT NULL, rest bytea NOT NULL, digest bytea NOT NULL, created float8 NOT NULL,
            UNIQUE (stem, digest))""",
        f"CREATE TABLE documents ({id_column}, body bytea NOT NULL)",
        f"CREATE TABLE messages ({id_column}, time text NOT NULL, tokens bigint NOT NULL, message bytea NOT NULL)",
        f"""CREATE TABLE displaced (
            {id_column}, seq bigint NOT NULL, time text NOT NULL, tokens bigint NOT NULL, message bytea NOT NULL)""",
        f"CREATE TABLE memos ({id_column}, body bytea NOT NULL)",
        f"""CREATE TABLE receipts (
            conversation bigint, key bytea, content bytea NOT NULL, seq bigint NOT NULL,
            PRIMARY KEY (conversation, key)) {clustered}""",
        f"""CREATE TABLE jobs (
            conversation bigint, id bigint, body bytea NOT NULL, PRIMARY KEY (conversation, id)) {clustered}""",
        f"CREATE TABLE outages (daemon bytea PRIMARY KEY, body bytea NOT NULL) {clustered}",
        f"""CREATE TABLE search_spans (
            {id_column}, conversation bigint NOT NULL, first bigint NOT NULL, last bigint NOT NULL,
            postings bigint NOT NULL, secret bytea NOT NULL, traits bytea NOT NULL)""",
        "CREATE INDEX search_spans_in_order ON search_spans (conversation, id)",
        f"CREATE TABLE search_debris ({id_column}, swept text NOT NULL)",
    ]
    if dialect.postgres:
        return [
            *common,
            "CREATE TABLE format AS SELECT 1 AS version",
            "CREATE SEQUENCE ids AS integer",
            "CREATE TABLE search_postings (span bigint NOT NULL, seq integer NOT NULL, keys bigint[] NOT NULL)",
            "CREATE INDEX search_postings_by_span ON search_postings (span)",
            "CREATE INDEX search_postings_by_key ON search_postings USING gin (keys) WITH (fastupdate = off)",
        ]
    return [
        *common,
        "CREATE TABLE ids (used bigint NOT NULL)",
        "INSERT INTO ids VALUES (0)",
        # The rowid is the bare seq, which takes the fewest bytes. It repeats, but never with the same keys.
        """CREATE VIRTUAL TABLE search_postings
            USING fts5(keys, content = '', columnsize = 0, detail = none, tokenize = ascii)""",
        "CREATE VIRTUAL TABLE search_keys USING fts5vocab(search_postings, instance)",
    ]


def _format_2(dialect: Dialect) -> list[str]:
    if dialect.postgres:
        own = ["ALTER TABLE format ADD COLUMN server_start bigint"]
        random_hex = "md5(gen_random_uuid()::text) || md5(gen_random_uuid()::text)"
    else:
        random_hex = "hex(randomblob(32))"
        own = [
            f"CREATE TABLE scrub_due ({dialect.id_column})",
            "INSERT INTO scrub_due SELECT 1 FROM ids WHERE used > 0",  # format 1 could leave deleted text behind
        ]
    return [
        *own,
        # Versions are now random. With the old name gone, a daemon of format 1 can load and change no conversation.
        "ALTER TABLE conversations RENAME COLUMN version TO row_version",
        # Nothing says what built the old index, so it is dropped, to be built again on demand.
        "INSERT INTO search_debris SELECT id, '' FROM search_spans",
        "DROP TABLE search_spans",
        f"""CREATE TABLE search_spans (
            {dialect.id_column}, conversation bigint NOT NULL, first bigint NOT NULL, last bigint NOT NULL,
            postings bigint NOT NULL, secret bytea NOT NULL, traits bytea NOT NULL, analyzer text NOT NULL)""",
        "CREATE INDEX search_spans_in_order ON search_spans (conversation, analyzer, id)",
        "ALTER TABLE conversations ADD COLUMN tally bytea NOT NULL DEFAULT ''",
        f"CREATE TABLE owners ({dialect.id_column}, owner bytea NOT NULL)",
        "CREATE INDEX owners_by_owner ON owners (owner, id)",
        f"""CREATE TABLE search_runs (
            span bigint, start bigint, conversation bigint NOT NULL, first bigint NOT NULL, messages bigint NOT NULL,
            first_with_terms bigint NOT NULL, traits bytea NOT NULL, PRIMARY KEY (span, start)) {dialect.clustered}""",
        "CREATE INDEX search_runs_by_conversation ON search_runs (conversation)",
        f"CREATE TABLE vectors ({dialect.id_column}, last bigint NOT NULL, model text NOT NULL, body bytea NOT NULL)",
        """CREATE TABLE past (
            conversation bigint, kind bigint, through bigint, since bigint NOT NULL, body bytea NOT NULL,
            PRIMARY KEY (conversation, kind, through))""",
        f"CREATE TABLE prefixes ({dialect.id_column}, hash bytea NOT NULL)",
        "CREATE INDEX prefixes_by_hash ON prefixes (hash, id)",
        "CREATE TABLE pieces (id bigint, n bigint, body bytea NOT NULL, PRIMARY KEY (id, n))",
        f"CREATE TABLE drafts ({dialect.id_column}, token bigint NOT NULL, lease_holder bigint NOT NULL)",
        f"CREATE TABLE secret AS SELECT {random_hex} AS hex",
    ]


MIGRATIONS = [_format_1, _format_2]
VERSION = len(MIGRATIONS)


def migrate(execute: Callable[[str], object], dialect: Dialect, found: int) -> None:
    """Brings format `found`, or 0 for no tables, up to date. Call it in the transaction that read `found`."""
    for version, migration in enumerate(MIGRATIONS[found:], found + 1):
        for statement in migration(dialect):
            execute(statement)
        execute(dialect.set_version.format(version))


def format_problem(found: int) -> str | None:
    """Why a store of this format cannot be opened, if it cannot."""
    if 1 <= found <= VERSION:
        return None
    origin = "a newer" if found > VERSION else "an unknown"
    return f"was written by {origin} recentd (format {found}; this one reads formats up to {VERSION})"
