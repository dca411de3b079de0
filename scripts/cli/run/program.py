"""Runs a program on this terminal, as if nothing stood between it and the shell."""

import os
import signal
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NoReturn

_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_program(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns its exit status, or minus the signal that ended it.

    The signals stay blocked, so that a late one does not interrupt the daemon's stop.
    """
    watched = (*_PASSED_ON, signal.SIGCHLD)
    signal.signal(signal.SIGCHLD, lambda *_: None)  # or it may be discarded
    restore_mask = partial(
        signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    )
    program = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=restore_mask)
    while program.poll() is None:
        number, from_terminal = _next_signal(watched)
        # The terminal has sent its own to the program too, and many agents quit on a second Ctrl-C.
        if number in _PASSED_ON and not (number in _KEYBOARD and from_terminal):
            program.send_signal(number)
    return program.returncode


def exit_like(status: int) -> NoReturn:
    """A shell stops its script only if the command died of the signal, and not if it exited with 130."""
    if -status in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    raise SystemExit(status if status >= 0 else 128 - status)


def _next_signal(watched: Collection[int]) -> tuple[int, bool]:
    """Its number, and whether the terminal sent it."""
    if sys.platform == "darwin":  # which does not name the sender
        return signal.sigwait(watched), os.isatty(0)
    received = signal.sigwaitinfo(watched)
    return received.si_signo, received.si_code > 0  # from the kernel, not from a process
