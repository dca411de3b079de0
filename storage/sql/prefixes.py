"""The gateway's index: a hash for each prefix of a conversation. Whoever has a prefix has all the shorter ones too."""

from collections.abc import Sequence

from recentd.storage.records import Head
from recentd.storage.sql.database import Session
from recentd.storage.store import Match

_PROBES = 16
_FIRST_PROBES = 8  # most requests add no more messages than this
_MAX_CANDIDATES = 64  # if the best is older than these, the request makes a branch, which costs only room
_MAX_ID = 2**63 - 1
_STORED = """
    WITH v(length, hash, low, high) AS (ROWS(bigint, bytea, bigint, bigint))
    SELECT max(length) FROM v
    WHERE EXISTS (SELECT 1 FROM prefixes p WHERE p.hash = v.hash AND p.id BETWEEN low AND high)"""
_CANDIDATES = f"""
    SELECT last, stem, rest, c.id, row_version, created
    FROM (SELECT id FROM prefixes WHERE hash = ? ORDER BY id DESC LIMIT {_MAX_CANDIDATES}) AS p
    CROSS JOIN conversations c CROSS JOIN names n WHERE c.id = p.id >> 32 AND n.id = c.id"""


def shared_length(session: Session, hashes: Sequence[bytes], ids: tuple[int, int] = (0, _MAX_ID)) -> int:
    """The length of the longest prefix that a row among `ids` has. The longest ones are tried first."""
    low, high = 0, len(hashes)
    lengths = range(high, max(high - _FIRST_PROBES, 0), -1)
    while low < high:
        [(found,)] = session.batch(_STORED, [(length, hashes[length - 1], *ids) for length in lengths])
        low = found or low
        high = min((length - 1 for length in lengths if length > low), default=high)
        lengths = range(high, low, -max(1, (high - low) // _PROBES))
    return low


def longest_match(session: Session, hashes: Sequence[bytes], name_prefix: str) -> Match | None:
    """Needs a session that sees one snapshot."""
    if not (length := shared_length(session, hashes)):
        return None
    rows = sorted(session.execute(_CANDIDATES, hashes[length - 1]))  # the one with the least beyond the prefix first
    for _, stem, rest, conversation, version, created in rows:
        if (name := (stem + rest).decode()).startswith(name_prefix):
            return Match(Head(name, conversation, version ^ session.server_start, created), length)
    return None
