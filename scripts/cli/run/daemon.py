"""The daemon of one run, and the folder that it keeps its conversations in."""

import contextlib
import hashlib
import itertools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recentd.actors.config import StartupError
from recentd.actors.runtime.locks import claim_folder, locked
from recentd.scripts.testing.process import DaemonProcess

_INHERITED = ("RECENTD_LLM_", "RECENTD_EMBED_")
# In a session of its own it gets no signal from the terminal, where Ctrl-C often only interrupts the agent's turn.
_NEW_SESSION = (sys.executable, "-ISc", "import os, sys; os.setsid(); os.execv(sys.argv[1], sys.argv[1:])")


@contextlib.contextmanager
def private_daemon(data: Path, **options: Any) -> Iterator[DaemonProcess]:
    models = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    with (
        free_folder(data, Path.cwd()) as folder,
        DaemonProcess(environment=models, launcher=_NEW_SESSION, data=folder, **options) as daemon,
        _stopped_if_we_are_killed(daemon.pid),
    ):
        yield daemon


@contextlib.contextmanager
def free_folder(data: Path, project: Path) -> Iterator[Path]:
    """The first of a project's data folders that is not in use, so that a resumed session finds its conversation."""
    parent = data / "runs" / hashlib.sha256(os.fsencode(project)).hexdigest()[:16]
    for folder in (data, parent.parent, parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in itertools.count(1):
        folder = parent / str(number)
        with contextlib.ExitStack() as held:
            descriptor = os.open(f"{folder}.lock", os.O_RDONLY | os.O_CREAT, 0o600)
            try:
                held.enter_context(locked(descriptor, "another run has it"))
            except StartupError:
                continue
            if not _is_served(folder):
                yield folder
                return


def _is_served(folder: Path) -> bool:
    try:
        with claim_folder(folder):
            return False
    except StartupError:
        return folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)  # or else the daemon says what is wrong


@contextlib.contextmanager
def _stopped_if_we_are_killed(pid: int) -> Iterator[None]:
    """However this process ends, the pipe closes."""
    script = f"read line || kill {pid}"
    with subprocess.Popen(script, shell=True, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.communicate(b"\n")
