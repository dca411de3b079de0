"""A message as plain text, for the places where it is quoted and not replayed."""

from recentd.protocol.messages.reading import Reading


def speaker(reading: Reading) -> str:
    return reading.name or reading.role


def plain_text(reading: Reading) -> str:
    """The results, text, media placeholders and calls of a message. Thinking is left out."""
    lines = [result.text for result in reading.results]
    lines.append(reading.text)
    lines += [f"[{media.kind}]" for media in reading.media]
    lines += [f"{call.name}({call.arguments})" for call in reading.calls]
    return "\n".join(filter(None, lines))
