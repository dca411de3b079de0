"""Before Python 3.11.5, and so on Debian 12, a possessive quantifier on a group can mismatch or loop for ever."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
POSSESSIVE_GROUP = re.compile(r"\)(?:[*+?]|\{+[\d,]+\}+)\+")


def test_no_pattern_repeats_a_group_possessively():
    assert POSSESSIVE_GROUP.search("(?:a|bc)*+") and POSSESSIVE_GROUP.search("(?:ab){{1,9}}+")
    files = [file for folder in ("actors", "protocol", "scripts", "storage") for file in (ROOT / folder).rglob("*.py")]
    assert files
    assert [file.name for file in files if POSSESSIVE_GROUP.search(file.read_text(encoding="utf-8"))] == []
