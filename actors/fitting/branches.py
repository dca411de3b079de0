"""`redact` for a conversation of the gateway, which has copied messages into branches without being asked."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain

from recentd.actors.compaction.erasure import PLACEHOLDER, replaced
from recentd.actors.compaction.rounds import unpack
from recentd.actors.conversation.redact import all_displaced, all_messages
from recentd.actors.fitting.identity import fingerprint, is_unnamed, trunk_of
from recentd.actors.runtime import threads
from recentd.protocol.errors import NotFound
from recentd.protocol.replies import Redacted
from recentd.protocol.requests import Redact
from recentd.storage.store import Store

_PAGE = 1_000


async def redact_with_branches(
    store: Store, ask: Callable[[Redact, int], Awaitable[object]], request: Redact
) -> Redacted:
    """Without a name, a branch may be another person's conversation with the same opening. It is left alone unless it
    has a copy of a message that holds the text.
    """
    name, text = request.conversation, request.text
    originals = await threads.search(partial(_holding, store, name, text)) if is_unnamed(name) else None
    seen = {name}

    async def redact(conversation: str) -> int:
        result = await ask(_RedactOne(conversation=conversation, text=text), 0)
        assert isinstance(result, Redacted)
        return result.count

    async def redact_branches() -> int:
        count = 0
        for branch in await threads.search(lambda: [each for each in _branches(store, name) if each not in seen]):
            seen.add(branch)
            if originals is None or (
                originals and originals & await threads.search(partial(_holding, store, branch, text))
            ):
                with suppress(NotFound):
                    count += await redact(branch)
        return count

    # The branches go first, so that a retry still finds the originals, and last, since one may be made meanwhile.
    return Redacted(await redact_branches() + await redact(name) + await redact_branches())


class _RedactOne(Redact, kw_only=True):
    """Goes straight to its conversation."""


def has_branches(request: Redact) -> bool:
    return not (request.hashes or isinstance(request, _RedactOne)) and trunk_of(request.conversation) is not None


def _branches(store: Store, name: str) -> Iterator[str]:
    """Those with the same trunk, and of the same owner if there is one."""
    if not (stored := store.load(name)):
        return
    trunk, after = trunk_of(name) or name, None
    while page := store.listings(trunk, after, _PAGE, stored.settings.choices.get("owner")):
        yield from (each.name for each in page if trunk_of(each.name) == trunk)
        after = page[-1].name


def _holding(store: Store, name: str, text: str) -> set[bytes]:
    """The fingerprints of the messages that hold `text`."""
    if not (head := store.head(name)):
        return set()
    return {
        fingerprint(unpack(entry.message))
        for entry in chain(all_messages(store, head.id), all_displaced(store, head.id))
        if replaced(entry.message, lambda each: each.replace(text, PLACEHOLDER)) is not entry.message
    }
