"""Cuts the messages of a large change into steps, each of which is a short commit."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from recentd.actors.runtime import threads
from recentd.storage.changes import STEP_BYTES, STEP_ROWS, Change, Draft, ForkPart, Piece, Stage
from recentd.storage.records import Entry
from recentd.storage.store import Store

Commit = Callable[[Stage], Awaitable[Draft | None]]


def is_large(entries: Sequence[Entry]) -> bool:
    return len(entries) > STEP_ROWS or sum([len(entry.message) for entry in entries]) > STEP_BYTES


async def needs_steps(store: Store, change: Change) -> bool:
    if not change.source:
        return change.truncate is None and is_large(change.entries)  # else they take the place of rows still in use
    return change.last > STEP_ROWS or is_large(await _page(store, change.source.id, 1, change.last))


async def stage(store: Store, change: Change, token: int, commit: Commit) -> Draft | None:
    """Stores the change's rows out of sight. None if another change got in first."""
    draft: Draft | None = Draft(0, token)
    first = 0
    page = await _page(store, change.source.id, 1, change.last) if change.source else change.entries
    while page:
        for rows, piece in _cut(page):
            part = None
            if change.source and rows:
                part, first = ForkPart(change.source.id, first, rows[-1].seq, change.last), rows[-1].seq + 1
            if not (draft := draft and await commit(Stage(change.head, draft, rows, piece, part))):
                return None
        # If the source changes meanwhile, the fork's last commit finds that.
        page = await _page(store, change.source.id, first, change.last) if change.source else []
    return draft


async def _page(store: Store, conversation: int, first: int, last: int) -> list[Entry]:
    read = partial(store.entries, conversation, first, min(last, first + STEP_ROWS - 1), max_bytes=STEP_BYTES)
    return await threads.read(read)


def _cut(entries: Sequence[Entry]) -> Iterator[tuple[list[Entry], Piece | None]]:
    rows: list[Entry] = []
    size = 0
    for entry in entries:
        if len(entry.message) > STEP_BYTES:
            for n, start in enumerate(range(0, len(entry.message), STEP_BYTES)):
                yield [], Piece(entry.seq, n, entry.message[start : start + STEP_BYTES])
            rows.append(replace(entry, message=b""))
        else:
            rows.append(entry)
            size += len(entry.message)
        if size >= STEP_BYTES or len(rows) == STEP_ROWS:
            yield rows, None
            rows, size = [], 0
    if rows:
        yield rows, None
