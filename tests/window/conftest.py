import contextlib

import pytest

from recentd.storage.opening import open_store
from tests.window.bench import without_threads
from tests.window.wire import Wire


@pytest.fixture(scope="module")
def bench_store(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.closing(open_store(tmp_path_factory.mktemp("data"), None)) as store,
    ):
        without_threads(patch)
        yield store


@pytest.fixture
def wire(daemon):
    with Wire(daemon.socket) as connected:
        yield connected
