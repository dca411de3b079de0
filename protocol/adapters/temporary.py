"""Temporary conversations, and removing those that their owner could not."""

import re
import secrets
import time
from contextlib import suppress
from pathlib import Path

from recentd.protocol import Client, RecentdError
from recentd.protocol.client.operations import Operations

# Removing one that is still in use costs only its summaries: its owner holds the messages.
ABANDONED_SECONDS = 3_600
_DELETED_AT_ONCE = 16
_DISCARD_TIMEOUT = 5


def temporary_name(prefix: str) -> str:
    """Names sort by age, so the abandoned ones come first in a listing."""
    return f"{prefix}{time.time_ns():016x}{secrets.token_hex(8)}"


async def delete_abandoned(client: Operations, prefix: str) -> None:
    """Deletes what a killed process left behind."""
    page = await client.call("list", conversation=prefix, limit=_DELETED_AT_ONCE, details=True)
    for entry in page.get("details") or ():
        ours = re.fullmatch("[0-9a-f]{32}", entry["name"].removeprefix(prefix))
        if ours and entry["updated"] < time.time() - ABANDONED_SECONDS:
            with suppress(RecentdError):  # must not fail this run; the next run tries again
                await client.conversation(entry["name"]).delete(seq=entry["seq"])


def discard(socket: Path, name: str) -> None:
    """For a finalizer, which may interrupt any code: it shares no connection, does not retry and does not raise."""
    with suppress(RecentdError), Client(socket, retry_for=0, timeout=_DISCARD_TIMEOUT) as client:
        client.conversation(name).delete()
