"""The store for tests that run a conversation's code with no event loop."""

import contextlib

import pytest

from recentd.storage.backends import open_store
from tests.support.inline_conversation import without_threads


@pytest.fixture(scope="module")
def bench_store(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.closing(open_store(tmp_path_factory.mktemp("data"), None)) as store,
    ):
        without_threads(patch)
        yield store
