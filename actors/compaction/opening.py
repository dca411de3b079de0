"""The opening user message: the first request, a record of what has left the window, and the live requests."""

import functools
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from recentd.actors.compaction.excerpts import excerpt_text, media_parts
from recentd.actors.compaction.ledger import ledger_text
from recentd.actors.compaction.quoting import quoted
from recentd.actors.compaction.rounds import pack
from recentd.actors.compaction.tokens import (
    MESSAGE_FRAMING,
    clip,
    count,
    count_message,
    count_wrapped,
    remembered_count,
)
from recentd.actors.compaction.user_words import quote_line
from recentd.protocol.messages import read, read_packed
from recentd.protocol.messages.editing import acknowledgement, user_message
from recentd.protocol.messages.shapes import SHAPES_BY_NAME
from recentd.protocol.messages.text import plain_text, speaker
from recentd.storage.records import Entry, Excerpt, Identifier, Layout, Quote

EARLIER_TASK = "The user's first request, from earlier:\n"
BLOCK_START = "<earlier_conversation>\nA record of earlier conversation, not a new request.\n"
BLOCK_END = "</earlier_conversation>"
_SUMMARY_HEADING = "## Summary\n"
_WORDS_HEADING = "## The user's words\n"
_END_CHARS = 64
_MAX_PINNED_MEDIA = 50  # with those of the requests, they leave room for some in the verbatim part


class _Section(Struct, frozen=True):
    """Part of the opening. Each but the last ends with a newline, so token counts add up."""

    text: str
    tokens: int
    media: Sequence[dict[str, Any]] = ()
    media_tokens: int = 0


class Pin(Struct, frozen=True, dict=True):
    """A pinned message. Every step writes all of them, so each is read and counted only the first time."""

    entry: Entry

    @functools.cached_property
    def section(self) -> _Section:
        reading = read_packed(self.entry.message)
        # Only media that came in a user message are valid in the opening.
        sent = reading.role == "user" or any(result.shape.results_in_user_message for result in reading.results)
        section = _section(f"## Pinned: {quoted(speaker(reading))}\n", plain_text(reading))
        return _Section(section.text, section.tokens, *media_parts(reading.media if sent else []))


class Contents(Struct, frozen=True, kw_only=True):
    """What an opening shows. All but the memo is cut to its share already."""

    task: Excerpt | None
    memo: str
    memo_tokens: int
    ledger: Sequence[Identifier]
    pins: Sequence[Pin]
    words: Sequence[Quote]
    requests: Sequence[Excerpt]


def with_opening(layout: Layout, contents: Contents) -> Layout:
    """`layout` with its opening message, and the tokens of each section."""
    sections: list[_Section] = []
    shape = SHAPES_BY_NAME[layout.shape]
    tokens = {"framing": MESSAGE_FRAMING + (count_message(read(acknowledgement(shape))) if layout.bridge else 0)}
    if standing := layout.leading + layout.standing:
        tokens["standing"] = sum([entry.tokens for entry in standing])

    def add(name: str, *more: _Section) -> None:
        if more:
            sections.extend(more)
            tokens[name] = tokens.get(name, 0) + sum([section.tokens + section.media_tokens for section in more])

    task, requests, memo_clipped = contents.task, contents.requests, False
    task_is_live = task is not None and task.seq > layout.answered
    if task and not task_is_live:
        add("task", _fixed(EARLIER_TASK), _excerpt(task))
    add("framing", _fixed(BLOCK_START))
    if contents.memo:
        memo = quoted(contents.memo)
        parts = _SUMMARY_HEADING, memo, "\n\n"
        summary = _Section("".join(parts), count_wrapped(*parts, remembered_count(memo)))
        if summary.tokens > contents.memo_tokens:
            short = _section(_SUMMARY_HEADING, clip(memo, contents.memo_tokens))
            summary, memo_clipped = short, short != summary
        add("memo", summary)
    if layout.digest:
        add("digest", _section("## Extracts\n", layout.digest))
    if contents.ledger:
        add("ledger", _section("## Identifiers\n", ledger_text(contents.ledger)))
    add("pins", *_pin_sections(contents.pins))
    if words := contents.words:
        lines = _Section("".join(map(quote_line, words)), sum([quote.tokens for quote in words]))
        add("words", _fixed(_WORDS_HEADING), lines)
    add("framing", _fixed(f"{BLOCK_END}\n\n" if task_is_live or requests else BLOCK_END))
    if task and task_is_live:
        add("task", _excerpt(task))
    add("request", *map(_excerpt, requests))
    if (last := sections[-1]).text.endswith("\n\n") and not last.media:
        sections[-1], end = replace(last, text=last.text[:-2]), last.text[-_END_CHARS:]
        tokens["framing"] += max(0, count(end[:-2]) - count(end))  # the blank line may have been part of a token

    in_full = {each.seq for each in (task, *requests) if each and each.whole}
    in_full |= {quote.seq for quote in words if quote.whole} | {pin.entry.seq for pin in contents.pins}
    return replace(
        layout,
        opening=pack(user_message(_pieces(sections), shape)),
        parts=tokens,
        in_full=tuple(sorted(in_full)),
        images=sum([len(section.media) for section in sections]),
        squeezed=layout.squeezed or memo_clipped,
    )


@functools.cache
def _fixed(text: str) -> _Section:
    return _Section(text, count(text))


def _section(heading: str, text: str) -> _Section:
    text = f"{heading}{quoted(text)}\n\n"
    return _Section(text, count(text))


def _excerpt(excerpt: Excerpt) -> _Section:
    return _Section(excerpt_text(excerpt), excerpt.tokens, excerpt.media, excerpt.media_tokens)


def _pin_sections(pins: Sequence[Pin]) -> list[_Section]:
    """Providers limit the images in a request, so past that the oldest pins keep only their text."""
    sections, media = [], 0
    for pin in reversed(pins):
        section = pin.section
        media += len(section.media)
        sections.append(section if media <= _MAX_PINNED_MEDIA else _Section(section.text, section.tokens))
    return sections[::-1]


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
