"""A real daemon in a child process, for the demo, benchmarks and tests."""

import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs

from recentd.actors.config import Config, StartupError

TIMEOUT_SECONDS = 60.0  # to start or to stop, even on a loaded machine
_LONGEST_TEMP_PATH = 60  # a socket's path holds about 100 bytes


class DaemonProcess:
    """Runs `recentd serve` in a private temporary folder, whatever `RECENTD_*` variables the caller has.

        with DaemonProcess(budget=2_000) as daemon, Client(daemon.socket) as client: ...

    `options` are the fields of Config. `environment` adds variables, and `launcher` goes before the command, as in
    `["taskset", "-c", "0"]`. Leaving the block stops the daemon and removes the folder, but not a `data` folder that
    the caller chose.
    """

    def __init__(
        self, *, environment: Mapping[str, str] | None = None, launcher: Sequence[str] = (), **options: Any
    ) -> None:
        parent = None if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH else "/tmp"
        self.folder = Path(tempfile.mkdtemp(prefix="recentd-", dir=parent))
        self.options: dict[str, Any] = {"socket": self.folder / "recentd.sock", "data": self.folder / "data"}
        self.options |= _checked(options)
        self._environment = dict(environment or {})
        self._launcher = launcher
        self._log = self.folder / "log"
        self._log.touch()
        self._process: subprocess.Popen[bytes] | None = None
        self._notice: dict[str, str] = {}

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def socket(self) -> Path:
        return Path(self.options["socket"])

    @property
    def data(self) -> Path:
        return Path(self.options["data"])

    @property
    def http_url(self) -> str:
        """Where the gateway listens, as `http://127.0.0.1:41234`. With `http_port=0` the daemon took a free port."""
        return self._notice["X_HTTP_URL"]

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def log(self) -> str:
        """All that the daemon has printed, over every restart."""
        return self._log.read_text(encoding="utf-8", errors="replace")

    def start(self, **changes: Any) -> Self:
        """Returns once the daemon serves. Raises StartupError, with its output, if it exits instead."""
        if self.running:
            raise RuntimeError("the daemon is already running")
        self.options |= _checked(changes)
        address = self.folder / "notify"
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices, self._log.open("ab") as log:
            notices.bind(str(address))
            earlier = log.tell()
            self._process = subprocess.Popen(
                [*self._launcher, sys.executable, "-P", "-m", "recentd.scripts.cli", "serve"],
                env=self._variables() | {"NOTIFY_SOCKET": str(address)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            if not self._becomes_ready(notices.fileno()):
                self.kill()
                output = self._log.read_bytes()[earlier:].decode(errors="replace").strip()
                raise StartupError(output or "the daemon did not become ready")
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Signals the daemon, waits for it and returns its exit status. One that hangs is killed, and that raises."""
        process = self._started()
        process.send_signal(how)
        process.send_signal(signal.SIGCONT)  # a paused process would not act on it
        try:
            return process.wait(TIMEOUT_SECONDS)
        finally:
            process.kill()
            process.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def restart(self, **changes: Any) -> Self:
        """Stops the daemon if it runs, and starts another on the same socket and data."""
        self.stop()
        return self.start(**changes)

    def close(self) -> None:
        try:
            if self.running:
                self.stop()
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise RuntimeError("the daemon was never started")
        return self._process

    def _variables(self) -> dict[str, str]:
        # Variables, not flags: other users can read a command line, and options may hold a key or a password.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RECENTD_")}
        own = {f"RECENTD_{name.upper()}": str(value) for name, value in self.options.items() if value is not None}
        return inherited | own | self._environment

    def _becomes_ready(self, notices: int) -> bool:
        poller = select.poll()
        poller.register(notices, select.POLLIN)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.running and time.monotonic() < deadline:
            if poller.poll(50):
                self._notice = dict(line.split("=", 1) for line in os.read(notices, 4096).decode().splitlines())
                if "READY" in self._notice:
                    return True
        return False


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - attrs.fields_dict(Config).keys():
        raise TypeError(f"the daemon has no option {', '.join(sorted(unknown))}")
    return options
