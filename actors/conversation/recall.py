"""Finding the older messages that a context with a `query` gains."""

from msgspec.structs import replace

from recentd.actors.compaction.erasure import without_redacted
from recentd.actors.compaction.recalled_context import RecalledContext, recall_before, recall_tokens, with_recall
from recentd.actors.compaction.window import Window
from recentd.actors.runtime import threads
from recentd.actors.search.indexer import Indexer
from recentd.storage.records import Head
from recentd.storage.search.found import Found


async def recalled(indexer: Indexer, head: Head, window: Window, query: str) -> RecalledContext | None:
    """`head.id` is 0 for a window that is not stored."""
    owner = window.policy.owner
    if not (window.layout.opening or owner):
        return None  # nothing has left the window
    found = await indexer.recall(head, window.last, owner, query, recall_before(window), recall_tokens(window))
    size = window.size + sum(len(each.entry.message) for each in found)
    return await threads.compute(
        size, lambda: with_recall(window, [_erased(each, window) for each in found], head.name)
    )


def _erased(found: Found, window: Window) -> Found:
    """Another conversation of the owner may still hold what was redacted in this one."""
    if not (found.conversation and window.settings.redactions):
        return found
    [message] = without_redacted([found.entry.message], window.settings.redactions)
    return found._replace(entry=replace(found.entry, message=message))
