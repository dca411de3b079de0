import contextlib

import pytest

from recentd.storage.backends import open_store
from tests.support.bench import without_threads
from tests.support.wire import Wire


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
