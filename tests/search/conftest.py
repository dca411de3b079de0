from tests.storage.conftest import opener, store, url

__all__ = ["opener", "store", "url"]
