"""Reads a PostgreSQL URL so that no part of its password can turn up in an address or an error."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict

from recentd.storage.store import CannotOpen

# With a stray `@`, `/` or `?`, libpq takes the rest of a password for a host or a database, and its errors quote it.
_UNAMBIGUOUS = re.compile(r"postgres(ql)?://([^/?@]*@)?[^@\0]*")
_PORTS = re.compile(r"[0-9,]*")


def parse_url(url: str) -> tuple[dict[str, str], str]:
    """The connection parameters, and an address that is safe to log."""
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        parameters = None
    if parameters is not None and _UNAMBIGUOUS.fullmatch(url):
        user, host, port, database = (parameters.get(key, "") for key in ("user", "host", "port", "dbname"))
        address = f"postgresql://{user and user + '@'}{host.replace('/', '%2F')}{port and ':' + port}/{database}"
        if _PORTS.fullmatch(port) and "=" not in address:
            return parameters, address
    raise CannotOpen(
        "the store URL is malformed: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "and percent-encode any of @ / ? & % within a part"
    )
