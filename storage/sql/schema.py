"""Row ids and name columns. The tables are in `migrations`."""

from hashlib import sha256

# Rows that belong to a conversation have the id `conversation << 32 | n`, so they lie together and in order.
MAX_N = (1 << 32) - 1
RANGE_TABLES = ("messages", "displaced", "memos", "documents")  # in every format
SETTINGS, LAYOUT, BACKOFF = 1, 2, 3  # the `n` of a conversation's documents
ADD_MESSAGE = "INSERT INTO messages ROWS(bigint, text, bigint, bytea)"
PUT_DOCUMENT = "INSERT INTO documents ROWS(bigint, bytea) ON CONFLICT (id) DO UPDATE SET body = excluded.body"

_STEM_BYTES = 512  # PostgreSQL cannot index a whole long name


def row_id(conversation: int, n: int) -> int:
    return conversation << 32 | min(max(n, 0), MAX_N)


def id_range(conversation: int, first: int = 0, last: int = MAX_N) -> tuple[int, int]:
    return row_id(conversation, first), row_id(conversation, last)


def owner_column(owner: str) -> bytes:
    return sha256(owner.encode()).digest()


def name_columns(name: str) -> tuple[bytes, bytes, bytes]:
    """`stem`, `rest` and `digest`. UTF-8 bytes may hold NUL, and sort by code point whatever the locale."""
    encoded = name.encode()
    stem, rest = encoded[:_STEM_BYTES], encoded[_STEM_BYTES:]
    return stem, rest, sha256(rest).digest() if rest else b""
