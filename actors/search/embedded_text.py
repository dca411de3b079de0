"""The text that is sent to be embedded: the start of a message, without secrets and without the speakers' names.

Names would make all that one person says look alike. The ranking has a rule of its own for them.
"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from recentd.actors.compaction.redaction import redacted
from recentd.protocol.messages import read_packed
from recentd.protocol.messages.text import plain_text
from recentd.storage.search.batches import without_prompts
from recentd.storage.search.corpus import page
from recentd.storage.search.records import Unembedded
from recentd.storage.search.terms import chunk_terms, text_terms
from recentd.storage.store import Store

MAX_CHARS = 2_000
_MAX_NAME_CHARS = 64
_LOOK_BACK = 2  # messages that are read for the names of those who spoke just before
_WORD = re.compile(r"\w+(?:['’]s\b)?")


class Passage(NamedTuple):
    """The texts of consecutive messages. A message that is not to be embedded has an empty one."""

    source: Unembedded
    first: int
    texts: list[str]

    @property
    def last(self) -> int:
        return self.first + len(self.texts) - 1


def sent_text(text: str, speakers: Collection[str]) -> str:
    """`speakers` are search terms."""

    def unless_name(word: re.Match[str]) -> str:
        terms = chunk_terms(word[0]) if word[0][0].isupper() else ()
        return "" if terms and all(term in speakers for term in terms) else word[0]

    text = redacted(text, 0, MAX_CHARS)
    return " ".join((_WORD.sub(unless_name, text) if speakers else text).split()) or text.strip()


def read_passages(
    store: Store, model: str, conversations: Sequence[int], limit: int
) -> tuple[list[Passage], list[int]]:
    """At most `limit` messages that have no vector yet, and the conversations that have more."""
    passages, more = [], []
    for source in store.unembedded(model, conversations):
        passage = _passage(store, source, limit) if limit else None
        if not limit or (passage and passage.last < source.last):
            more.append(source.conversation)
        if passage:
            passages.append(passage)
            limit -= len(passage.texts)
    return passages, more


def _passage(store: Store, source: Unembedded, limit: int) -> Passage | None:
    conversation, _, after, last = source
    while entries := page(store, conversation, after + 1, min(last, after + limit)):
        if wanted := entries if source.after else without_prompts(entries):
            readings = [read_packed(entry.message) for entry in wanted]
            earlier = [read_packed(e.message) for e in page(store, conversation, max(after - _LOOK_BACK, 0) + 1, after)]
            names = {reading.name[:_MAX_NAME_CHARS] for reading in earlier + readings if reading.role != "tool"}
            speakers = text_terms(" ".join(names))
            texts = ["" if each.role == "system" else sent_text(plain_text(each), speakers) for each in readings]
            return Passage(source, wanted[0].seq, texts)
        after = entries[-1].seq
    return None
