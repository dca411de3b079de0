"""Quoting messages inside text that recentd writes."""

import re

from recentd.actors.compaction.tokens import clip, count

MIN_CLIP_TOKENS = 24  # the marker and a few words

# Every tag that recentd wraps quoted text in. A message that contains one must not be able to open or close it.
_DELIMITER = re.compile(r"<(?=\s*+/?\s*+(?:earlier_conversation|recalled_messages|said)\b)", re.IGNORECASE)


def quoted(text: str) -> str:
    """`text` with recentd's tags escaped, so that it cannot end the block that quotes it."""
    return _DELIMITER.sub("&lt;", text)


def clip_marker(seq: int) -> str:
    return f"\n[… clipped; message seq {seq} has it all …]\n"


def clipped_text(text: str, most: int, seq: int) -> str:
    """The text of message `seq` within `most` tokens. The marker is short where it would leave no room for words."""
    return clip(text, max(0, most), clip_marker(seq) if most >= MIN_CLIP_TOKENS else "…")


def line_tokens(text: str) -> int:
    """The most that `text` adds after a newline, with which a leading space or slash would form other tokens."""
    return count(text) + (2 if text[:1].isspace() or text.startswith("/") else 0)
