import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.protocol.client.peer import Peer, open_client


@pytest.fixture
def peer():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = Peer(Path(folder) / "peer.sock")
        yield server
        server.stop()


@pytest.fixture
def relay(peer, daemon):
    """A peer that records each request and passes it to the real daemon."""
    peer.script = lambda request: peer.relay(daemon, request)
    return peer


@pytest.fixture(params=["threads", "asyncio", "trio"])
def connect(request):
    with contextlib.ExitStack() as stack:
        yield lambda path, **options: stack.enter_context(open_client(request.param, path, **options))


@pytest.fixture(params=["asyncio", "trio"])
def backend(request):
    return request.param
