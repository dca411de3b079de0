"""The tables, and how their keys are made."""

from hashlib import sha256

from recentd.storage import search_index

VERSION = 1

# Rows that belong to a conversation have the id `conversation << 32 | n`, so they lie together and in order.
MAX_N = (1 << 32) - 1
SPANNED_TABLES = ("messages", "displaced", "memos", "documents")
SETTINGS, LAYOUT, TROUBLE = 1, 2, 3  # the `n` of a conversation's documents

_STEM_BYTES = 512  # PostgreSQL cannot index a whole long name


def key(conversation: int, n: int) -> int:
    return conversation << 32 | min(max(n, 0), MAX_N)


def span(conversation: int, first: int = 0, last: int = MAX_N) -> tuple[int, int]:
    return key(conversation, first), key(conversation, last)


def name_columns(name: str) -> tuple[bytes, bytes, bytes]:
    """`stem`, `rest` and `digest`. UTF-8 bytes may hold NUL, and sort by code point whatever the locale."""
    encoded = name.encode()
    stem, rest = encoded[:_STEM_BYTES], encoded[_STEM_BYTES:]
    return stem, rest, sha256(rest).digest() if rest else b""


def statements(postgres: bool) -> list[str]:
    id_column = "id bigint PRIMARY KEY" if postgres else "id INTEGER PRIMARY KEY"
    clustered = "" if postgres else "WITHOUT ROWID"
    return [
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
        *search_index.statements(postgres),
    ]


def wrong_version(found: int) -> str:
    origin = "a newer" if found > VERSION else "an unknown"
    return f"was written by {origin} recentd (format {found}; this one reads format {VERSION})"
