"""Finding the older messages that a context with a `query` gains."""

from functools import partial

from recentd.actors.compaction.recalled_context import RecalledContext, recall_before, recall_tokens, with_recall
from recentd.actors.compaction.window import Window
from recentd.actors.runtime import threads
from recentd.actors.search.indexer import Indexer
from recentd.storage.records import Head


async def recalled(indexer: Indexer, head: Head, window: Window, query: str) -> RecalledContext | None:
    """`head.id` is 0 for a window that is not stored."""
    owner = window.policy.owner
    if not (window.layout.opening or owner):
        return None  # nothing has left the window
    found = await indexer.recall(head, window.last, owner, query, recall_before(window), recall_tokens(window))
    return await threads.compute(window.size, partial(with_recall, window, found, head.name))
