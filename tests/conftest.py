"""Fixtures that run the real thing: a daemon in a child process, a client on its socket, a model on loopback."""

import contextlib
import itertools
import os

import pytest

from recentd import protocol
from recentd.scripts.testing.process import DaemonProcess
from tests.support.raw_client import Wire

pytest_plugins = ["tests.support.postgres", "tests.support.store_fixtures", "tests.support.inline_fixtures"]

_names = itertools.count(100_000)


def pytest_configure():
    # A developer's own settings must not point a test at their daemon, database or model.
    for name in [name for name in os.environ if name.startswith("RECENTD_") and not name.startswith("RECENTD_TEST_")]:
        del os.environ[name]


@pytest.fixture(scope="session")
def daemon():
    """One daemon with default options, shared by all tests: never stop it, and use names of your own."""
    with DaemonProcess() as process:
        yield process


@pytest.fixture
def start_daemon():
    """Starts daemons for this test alone: `start_daemon(budget=500, llm_url=llm.url, llm_model="m")`."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(DaemonProcess(**options))


@pytest.fixture
def client(daemon):
    with protocol.Client(daemon.socket) as connected:
        yield connected


@pytest.fixture
def wire(daemon):
    with Wire(daemon.socket) as connected:
        yield connected


@pytest.fixture
def name():
    """A conversation name that no other test has. All cost the same tokens, so a test that says one is repeatable."""
    return f"test-{next(_names)}"


@pytest.fixture
def chat(client, name):
    return client.conversation(name)


@pytest.fixture
def llm():
    """A scriptable model server for this test alone."""
    from recentd.scripts.fake_llm import FakeLLM

    with FakeLLM() as server:
        yield server
