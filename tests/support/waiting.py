"""Waiting for what no event announces, such as a file or another daemon's poll."""

import time

PATIENCE = 60  # seconds, after which a test fails instead of hanging


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
