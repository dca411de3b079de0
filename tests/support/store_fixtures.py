from contextlib import ExitStack

import pytest

from recentd.storage.backends import open_store


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return None if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def opener(tmp_path):
    """Opens stores, each as a daemon with the given folder would, and closes them after the test."""
    with ExitStack() as stack:

        def open_(url=None, folder="data"):
            store = open_store(tmp_path / folder, url)
            stack.callback(store.close)
            return store

        yield open_


@pytest.fixture
def store(opener, url):
    return opener(url)
