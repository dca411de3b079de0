"""Messages as plain text, for the places where they are quoted and not replayed."""

import re

from recentd.protocol.messages import Reading

# Every tag that recentd wraps quoted text in. A message that contains one must not be able to open or close it.
_DELIMITER = re.compile(r"<(?=\s*/?\s*(?:earlier_conversation|recalled_messages)\b)", re.IGNORECASE)


def speaker(reading: Reading) -> str:
    return reading.name or reading.role


def plain_text(reading: Reading) -> str:
    """The results, text, media placeholders and calls of a message. Thinking is left out."""
    lines = [result.text for result in reading.results]
    lines.append(reading.text)
    lines += [f"[{media.kind}]" for media in reading.media]
    lines += [f"{call.name}({call.arguments})" for call in reading.calls]
    return "\n".join(filter(None, lines))


def quoted(text: str) -> str:
    """`text`, unable to end the block that quotes it."""
    return _DELIMITER.sub("&lt;", text)
