"""`redact`: replacing a text in all that a conversation has stored, in one commit."""

import secrets
from collections.abc import Iterable, Iterator
from functools import partial
from typing import cast

from msgspec.structs import replace

from recentd.actors.compaction.erasure import PLACEHOLDER, Fragments, imported, is_known, redaction_of, replaced
from recentd.actors.compaction.rounds import standing_in, unpack
from recentd.actors.compaction.window import Window, restored
from recentd.actors.conversation.loading import as_of, rebuilt
from recentd.actors.conversation.state import ConversationState, new_generation
from recentd.actors.runtime import threads
from recentd.protocol.errors import BadRequest, NotFound, TooLarge
from recentd.protocol.limits import MAX_REDACTIONS, MIB
from recentd.protocol.policy import Policy
from recentd.protocol.replies import Redacted
from recentd.protocol.requests import MAX_SEQ, Redact
from recentd.storage.changes import Rewrite
from recentd.storage.past import Part, Past, PastLayout, PastPrompt
from recentd.storage.records import Entry, Head, Memo, Redaction, Stored
from recentd.storage.store import Store

_PAGE = 100
_SALT_BYTES = 16


async def redact(state: ConversationState, store: Store, default: Policy, text: str) -> Redacted:
    redaction, window = redaction_of(text, secrets.token_bytes(_SALT_BYTES)), state.window
    if not state.exists:
        raise NotFound("there is no such conversation")
    redactions = window.settings.redactions
    if not is_known(text, redactions):
        redactions = _joined(redactions, [redaction])
    # A new generation makes any job in flight moot, here or in another daemon, and voids cursors.
    window = replace(window, settings=replace(window.settings, generation=new_generation(), redactions=redactions))
    redactor = _Redactor(store, state.head, text)
    window, rewrite = await threads.search(partial(redactor.run, window, default))
    await state.commit(window, rewrite=rewrite, redact=redactor.past)
    await state.write_file()
    return Redacted(redactor.count)


async def take_hashes(state: ConversationState, request: Redact) -> Redacted:
    """How an import brings back the redactions of a conversation, whose messages are free of the texts already."""
    if request.text:
        raise BadRequest("give either `text` or `hashes`")
    settings = state.window.settings
    redactions = _joined(settings.redactions, map(imported, request.hashes))
    if redactions != settings.redactions:
        await state.commit(replace(state.window, settings=replace(settings, redactions=redactions)))
    return Redacted(0)


def _joined(known: Iterable[Redaction], more: Iterable[Redaction]) -> tuple[Redaction, ...]:
    redactions = tuple(dict.fromkeys((*known, *more)))
    if len(redactions) > MAX_REDACTIONS:
        raise TooLarge(f"past the limit of {MAX_REDACTIONS} redacted texts in a conversation")
    return redactions


def all_messages(store: Store, conversation: int) -> Iterator[Entry]:
    first = 1
    while page := store.entries(conversation, first, MAX_SEQ, max_bytes=MIB):
        yield from page
        first = page[-1].seq + 1


def all_displaced(store: Store, conversation: int) -> Iterator[Entry]:
    read, more = 0, True
    while more:
        page, more = store.displaced(conversation, read, _PAGE, max_bytes=MIB)
        yield from page
        read += len(page)


class _Redactor:
    def __init__(self, store: Store, head: Head, text: str) -> None:
        self.count = 0
        self._store = store
        self._head = head
        self._text = text
        self._fragments = Fragments(text)

    def run(self, window: Window, default: Policy) -> tuple[Window, Rewrite]:
        """The new window, and the rows that change."""
        store, conversation = self._store, self._head.id
        with as_of(store, self._head):
            rewrite = Rewrite(
                messages=[new for old in all_messages(store, conversation) if (new := self._entry(old)) is not old],
                displaced=[
                    (n, new)
                    for n, old in enumerate(all_displaced(store, conversation), 1)
                    if (new := self._entry(old)) is not old
                ],
                memos=[memo for old in self._memos() if (memo := self._memo(old)) != old],
                past=[past for old in store.all_past(conversation) if (past := self.past(old)) != old],
            )
        return self._window(window, default, {entry.seq: entry for entry in rewrite.messages}), rewrite

    def past(self, past: Past) -> Past:
        return replace(past, part=self._part(past.part))

    def _window(self, window: Window, default: Policy, changed: dict[int, Entry]) -> Window:
        """Made afresh from the new messages, since a clipped one may hold a piece of the text."""
        settings = window.settings
        choices = settings.choices
        if isinstance(instructions := choices.get("instructions"), str):
            choices = choices | {"instructions": instructions.replace(self._text, PLACEHOLDER)}
        prompt = settings.prompt and tuple(map(self._entry, settings.prompt))
        fixed = [changed.get(entry.seq, entry) for entry in (*window.system, *(pin.entry for pin in window.pins))]
        ledger = tuple(line for line in window.layout.ledger if not self._overlaps(line.text))
        stored = Stored(
            self._head,
            last=window.last,
            updated=0,
            backlog=False,
            settings=replace(settings, choices=choices, prompt=prompt),
            layout=replace(window.layout, start=window.last + 1, clips=(), ledger=ledger),  # `rebuilt` fills it
            memo=window.memo and self._memo(window.memo),
            entries=fixed,
            backoff=None,
        )
        emptied = restored(stored, default)
        emptied = replace(emptied, layout=replace(emptied.layout, start=window.layout.start))
        return rebuilt(cast(Store, _Overlay(self._store, changed)), self._head, emptied).without_thinking()

    def _entry(self, entry: Entry) -> Entry:
        packed = replaced(entry.message, self._counted)
        return entry if packed is entry.message else standing_in(entry, unpack(packed)).entry

    def _counted(self, text: str) -> str:
        self.count += text.count(self._text)
        return text.replace(self._text, PLACEHOLDER)

    def _memo(self, memo: Memo) -> Memo:
        return replace(memo, text=self._fragments.removed(memo.text))

    def _overlaps(self, identifier: str) -> bool:
        return identifier in self._text or self._text in identifier

    def _part(self, part: Part) -> Part:
        clean = self._fragments.removed

        def cleaned(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
            return tuple(replace(entry, message=replaced(entry.message, clean)) for entry in entries)

        if isinstance(part, PastPrompt):
            return PastPrompt(cleaned(part.entries))
        if isinstance(part, PastLayout):
            layout = part.layout
            opening = layout.opening and replaced(layout.opening, clean)
            layout = replace(layout, leading=cleaned(layout.leading), standing=cleaned(layout.standing))
            return replace(part, layout=replace(layout, opening=opening, clips=cleaned(layout.clips)))
        return part

    def _memos(self) -> Iterator[Memo]:
        after = -1
        while page := self._store.memos(self._head.id, after, _PAGE):
            yield from page
            after = page[-1].covered


class _Overlay:
    """The store as it will be after the commit, for reading messages."""

    def __init__(self, store: Store, changed: dict[int, Entry]) -> None:
        self.head = store.head
        self._store = store
        self._changed = changed

    def entries(self, conversation: int, first: int, last: int, *, max_bytes: int, newest: bool = False) -> list[Entry]:
        page = self._store.entries(conversation, first, last, max_bytes=max_bytes, newest=newest)
        return [self._changed.get(entry.seq, entry) for entry in page]
