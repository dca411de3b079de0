"""One real daemon in front of one strict provider. Each test has a key of its own, and so its own conversations."""

import pytest

from recentd.protocol import Client
from recentd.scripts.testing.process import DaemonProcess
from recentd.scripts.testing.strict_provider import StrictProvider
from tests.actors.servers.http.support import http_client, options


@pytest.fixture(scope="package")
def shared_provider():
    with StrictProvider() as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    shared_provider.reset()
    shared_provider.window, shared_provider.token_ratio = None, 1.0
    return shared_provider


@pytest.fixture(scope="package")
def gateway(shared_provider):
    with DaemonProcess(**options(shared_provider, log_level="debug")) as daemon:
        yield daemon
        daemon.stop()
        assert "crashed" not in daemon.log
        assert "Warning" not in daemon.log


@pytest.fixture
def key(name):
    return f"sk-made-up-{name}"


@pytest.fixture
def app(gateway, provider, key):
    with http_client(gateway.http_url, key) as client:
        yield client


@pytest.fixture
def client(gateway):
    with Client(gateway.socket) as connected:
        yield connected
