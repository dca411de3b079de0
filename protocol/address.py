"""Where the daemon keeps its data and listens, unless told otherwise."""

import os
from pathlib import Path

import platformdirs


def default_data() -> Path:
    return platformdirs.user_data_path("recentd")


def default_socket() -> Path:
    # Not the runtime folder: a service, a cron job and a login shell disagree about where that is.
    return default_data() / "recentd.sock"


def find_socket(given: str | os.PathLike[str] | None = None) -> Path:
    return Path(given or os.environ.get("RECENTD_SOCKET") or default_socket()).expanduser()
