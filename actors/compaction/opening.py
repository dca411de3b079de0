"""The opening user message: the task, then a delimited record of what has left the window."""

import functools
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.clipping import MIN_SHARE
from recentd.actors.compaction.ledger import ledger_text
from recentd.actors.compaction.quoting import clip_marker, quoted
from recentd.actors.compaction.rounds import pack
from recentd.actors.compaction.tokens import MESSAGE_FRAMING, clip, count, count_message, count_up_to
from recentd.protocol.limits import MIB
from recentd.protocol.messages import Media, Reading, read, read_packed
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
    parts, cost = _media_parts(media)
    excerpt = Excerpt(entry.seq, reading.text, parts, cost, whole=not reading.results and not reading.unread)
    return shrunk(_without_media(excerpt) if media and len(entry.message) > _MAX_MEDIA_BYTES else excerpt, most)


def shrunk(excerpt: Excerpt, most: int) -> Excerpt:
    """`excerpt` within `most` tokens. Media stay only if they leave room for all the text, or half of `most`."""
    if excerpt.media and excerpt.media_tokens + min(count_up_to(excerpt.text, most), most // 2) > most:
        excerpt = _without_media(excerpt)
    if len(excerpt.text) * 4 + excerpt.media_tokens <= most:  # no character takes more than four tokens
        return excerpt
    most -= excerpt.media_tokens
    text = clip(excerpt.text, most, clip_marker(excerpt.seq) if most >= MIN_SHARE else "…")  # or no text would fit
    return excerpt if text is excerpt.text else replace(excerpt, text=text, whole=False)


def _without_media(excerpt: Excerpt) -> Excerpt:
    return Excerpt(excerpt.seq, f"{excerpt.text}\n[media left out]", whole=False)


class _Section(Struct, frozen=True):
    """Part of the opening. Each ends with a newline and the next starts with `#` or `<`, so token counts add up."""

    text: str
    tokens: int
    media: Sequence[dict[str, Any]] = ()


class Pin(Struct, frozen=True, dict=True):
    """A pinned message. Every step writes all of them, so each is read and counted only the first time."""

    entry: Entry

    @functools.cached_property
    def section(self) -> _Section:
        reading = read_packed(self.entry.message)
        # Only media that came in a user message are valid in the opening.
        sent = reading.role == "user" or any(result.shape.results_in_user_message for result in reading.results)
        heading = f"## Pinned: {quoted(speaker(reading))}\n"
        return _section(heading, plain_text(reading), *_media_parts(reading.media if sent else []))


def with_opening(
    layout: Layout,
    *,
    task: Excerpt | None,
    request: Excerpt | None,
    pins: Sequence[Pin],
    ledger: Sequence[Identifier],
    memo: str,
    memo_tokens: int,
) -> Layout:
    """`layout` with its opening message, and the tokens of each section."""
    sections: list[_Section] = []
    tokens = {"framing": MESSAGE_FRAMING + (count_message(read(ACKNOWLEDGEMENT)) if layout.bridge else 0)}

    def add(name: str, *more: _Section) -> None:
        sections.extend(more)
        tokens[name] = tokens.get(name, 0) + sum([section.tokens for section in more])

    if task:
        add("task", _section("", task.text, task.media, task.media_tokens))
    add("framing", _Section(BLOCK_START, count(BLOCK_START)))
    if memo:
        summary = _section("## Summary\n", memo)
        if summary.tokens > memo_tokens:
            summary = _section("## Summary\n", clip(quoted(memo), memo_tokens))
        add("memo", summary)
    if layout.digest:
        add("digest", _section("## Extracts\n", layout.digest))
    if ledger:
        add("ledger", _section("## Identifiers\n", ledger_text(ledger)))
    if pins:
        add("pins", *[pin.section for pin in pins])
    if request:
        add("request", _section("## The user's latest request\n", request.text, request.media, request.media_tokens))
    add("framing", _Section(BLOCK_END, count(BLOCK_END)))
    return replace(layout, opening=pack(user_message(_pieces(sections))), parts=tokens)


def _section(heading: str, text: str, media: Sequence[dict[str, Any]] = (), media_tokens: int = 0) -> _Section:
    text = f"{heading}{quoted(text)}\n\n" if heading or text.strip() else ""
    return _Section(text, count(text) + media_tokens + bool(media), media)


def _pieces(sections: Sequence[_Section]) -> list[str | dict[str, Any]]:
    """The sections as one text, broken only where media stand."""
    pieces: list[str | dict[str, Any]] = []
    texts = []
    for section in sections:
        texts.append(section.text)
        if section.media:
            pieces += ["".join(texts), *section.media]
            texts = []
    return [*pieces, "".join(texts)]


def _media_parts(media: Sequence[Media]) -> tuple[tuple[dict[str, Any], ...], int]:
    """Media as parts of the opening, and their tokens."""
    parts = tuple(comparable(each.part) for each in media)
    return parts, count_message(Reading("user", media=list(media))) - MESSAGE_FRAMING
