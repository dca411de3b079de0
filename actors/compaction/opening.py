"""The opening user message: the task, then a delimited record of what has left the window."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from recentd.actors.compaction.clipping import MIN_SHARE
from recentd.actors.compaction.ledger import ledger_text
from recentd.actors.compaction.rounds import pack
from recentd.actors.compaction.tokens import MEDIA_TOKENS, MESSAGE_FRAMING, clip, count, count_message, count_up_to
from recentd.actors.compaction.transcript import clip_marker, quoted
from recentd.protocol.limits import MIB
from recentd.protocol.messages import read, read_packed
from recentd.protocol.messages.editing import ACKNOWLEDGEMENT, comparable, user_message
from recentd.protocol.messages.text import plain_text, speaker
from recentd.protocol.messages.unfolding import unfolded
from recentd.storage.records import Entry, Excerpt, Identifier, Layout

BLOCK_START = "<earlier_conversation>\nA record of earlier conversation, not a new request.\n"
BLOCK_END = "</earlier_conversation>"

# The layout is written again at every step, and two excerpts and the pins must fit a context together.
_MAX_MEDIA_BYTES = 6 * MIB


def excerpt_of(entry: Entry, most: int) -> Excerpt:
    """A user's own words, documents and media, within `most` tokens."""
    reading = unfolded(read_packed(entry.message))
    media = [] if reading.results else reading.media  # those beside results may be a tool's
    parts, cost = tuple(comparable(each.part) for each in media), sum(MEDIA_TOKENS[each.kind] for each in media)
    excerpt = Excerpt(entry.seq, reading.text, parts, cost, whole=not reading.results and not reading.unread)
    return shrunk(_without_media(excerpt) if media and len(entry.message) > _MAX_MEDIA_BYTES else excerpt, most)


def shrunk(excerpt: Excerpt, most: int) -> Excerpt:
    """Media stay only if they leave the words all that they need, or half of `most`."""
    if excerpt.media and excerpt.media_tokens + min(count_up_to(excerpt.text, most), most // 2) > most:
        excerpt = _without_media(excerpt)
    if len(excerpt.text) * 4 + excerpt.media_tokens <= most:  # no character takes more than four tokens
        return excerpt
    most -= excerpt.media_tokens
    text = clip(excerpt.text, most, clip_marker(excerpt.seq) if most >= MIN_SHARE else "…")  # words come first
    return excerpt if text is excerpt.text else replace(excerpt, text=text, whole=False)


def _without_media(excerpt: Excerpt) -> Excerpt:
    return Excerpt(excerpt.seq, f"{excerpt.text}\n[media left out]", whole=False)


def with_opening(
    layout: Layout,
    *,
    task: Excerpt | None,
    request: Excerpt | None,
    pins: Sequence[Entry],
    ledger: Sequence[Identifier],
    memo: str,
    memo_tokens: int,
) -> Layout:
    """`layout` with its opening message, and the tokens of each section."""
    opening = _Sections()
    if task:
        opening.add("task", "", task.text, task.media, task.media_tokens)
    opening.add_frame(BLOCK_START)
    if memo:
        opening.add("memo", "## Summary\n", memo, most=memo_tokens)
    if layout.digest:
        opening.add("digest", "## Extracts\n", layout.digest)
    if ledger:
        opening.add("ledger", "## Identifiers\n", ledger_text(ledger))
    for pin in pins:
        reading = read_packed(pin.message)
        # Only what a user sent, or an Anthropic result held, is valid in a user message.
        sent = reading.role == "user" or any(result.shape == "anthropic" for result in reading.results)
        media = reading.media if sent else []
        heading = f"## Pinned: {quoted(speaker(reading))}\n"
        parts = [comparable(each.part) for each in media]
        opening.add("pins", heading, plain_text(reading), parts, sum(MEDIA_TOKENS[each.kind] for each in media))
    if request:
        opening.add("request", "## The user's latest request\n", request.text, request.media, request.media_tokens)
    opening.add_frame(BLOCK_END)
    if layout.bridge:
        opening.tokens["framing"] += count_message(read(ACKNOWLEDGEMENT))
    return replace(layout, opening=pack(user_message(opening.pieces)), parts=opening.tokens)


class _Sections:
    """Each section ends with a newline and the next starts with `#` or `<`, so their counts add up exactly."""

    def __init__(self) -> None:
        self.pieces: list[str | dict[str, Any]] = []
        self.tokens = {"framing": MESSAGE_FRAMING}

    def add(
        self,
        name: str,
        heading: str,
        text: str,
        media: Sequence[dict[str, Any]] = (),
        media_tokens: int = 0,
        most: int | None = None,
    ) -> None:
        text = quoted(text)
        section = f"{heading}{text}\n\n" if heading or text.strip() else ""
        cost = count(section)
        if most is not None and cost > most:
            section = f"{heading}{clip(text, most)}\n\n"
            cost = count(section)
        self._append(name, section, cost + media_tokens + bool(media))
        self.pieces += media

    def add_frame(self, text: str) -> None:
        self._append("framing", text, count(text))

    def _append(self, name: str, text: str, cost: int) -> None:
        self.tokens[name] = self.tokens.get(name, 0) + cost
        if self.pieces and isinstance(self.pieces[-1], str):
            self.pieces[-1] += text
        else:
            self.pieces.append(text)
