"""Runs a program on this terminal, as if nothing stood between it and the shell."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from typing import NoReturn

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_program(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns its exit status, or minus the signal that ended it."""
    program: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if program is None:
            early.append(number)
        # The terminal has sent these to the program too, and many agents quit on a second Ctrl-C.
        elif not (number in _FROM_KEYBOARD and _in_foreground()):
            program.send_signal(number)

    # The handlers stay, so that a late signal does not interrupt the daemon's stop.
    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the program must inherit
            signal.signal(number, pass_on)
    program = subprocess.Popen(command, env=environment, close_fds=False)
    for pending in early:
        program.send_signal(pending)
    return program.wait()


def exit_like(status: int) -> NoReturn:
    """A shell stops its script only if the command died of the signal, and not if it exited with 130."""
    if -status in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise SystemExit(status if status >= 0 else 128 - status)


def _in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
