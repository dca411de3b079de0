"""Quoting messages inside text that recentd writes."""

import re

# Every tag that recentd wraps quoted text in. A message that contains one must not be able to open or close it.
_DELIMITER = re.compile(r"<(?=\s*+/?\s*+(?:earlier_conversation|recalled_messages)\b)", re.IGNORECASE)


def quoted(text: str) -> str:
    """`text` with recentd's tags escaped, so that it cannot end the block that quotes it."""
    return _DELIMITER.sub("&lt;", text)


def clip_marker(seq: int) -> str:
    return f"\n[… clipped; message seq {seq} has it all …]\n"
