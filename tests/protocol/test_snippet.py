import pytest

from recentd.protocol.snippet import snippet


@pytest.mark.parametrize("filler", "aé语🙂")
@pytest.mark.parametrize("in_bytes", [False, True])
@pytest.mark.parametrize(("before", "after"), [(0, 500), (500, 500), (500, 0)])
def test_a_snippet_shows_the_match_within_its_size(filler, in_bytes, before, after):
    text = f"{filler * before} Needle {filler * after}"
    shown = snippet(text, ["absent", "needle"], 101, "…", in_bytes=in_bytes)
    assert (shown.startswith("…"), shown.endswith("…")) == (before > 0, after > 0)
    part = shown.strip("…")
    assert "Needle" in part
    assert part in text
    assert 95 <= len(part.encode() if in_bytes else part) <= 101
