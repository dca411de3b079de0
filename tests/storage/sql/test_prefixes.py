import pytest

from tests.support.writes import change, commit, create, entry


@pytest.mark.parametrize("shared", [0, 1, 17, 283, 284, 285, 299, 300])
def test_the_longest_stored_prefix_is_found(store, shared):
    hashes = [b"%d" % seq for seq in range(1, 301)]
    head = create(store, "gw/a", 0)
    head = commit(store, change(head, 300, entries=[entry(seq) for seq in range(1, 301)], prefix_hashes=hashes))
    for more in (0, 3, 500):
        asked = hashes[:shared] + [b"other %d" % n for n in range(more)]
        assert store.shared_length(head.id, asked) == shared
        assert store.longest_match(asked, "gw/") == ((head, shared) if shared else None)
        assert store.longest_match(asked, "other/") is None
