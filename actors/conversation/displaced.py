"""`append` with `displaced`: how an import brings back the messages that `sync` displaced in another store."""

from functools import partial
from hashlib import sha256

from msgspec.msgpack import encode
from msgspec.structs import replace

from recentd.actors.compaction.intake import admit
from recentd.actors.conversation.state import ConversationState
from recentd.actors.runtime import clock, threads
from recentd.protocol import requests
from recentd.protocol.errors import BadRequest, Conflict
from recentd.protocol.replies import Appended
from recentd.storage.records import Entry, Receipt


async def add_displaced(state: ConversationState, request: requests.Append, seqs: list[int], size: int) -> Appended:
    if isinstance(request, requests.Turn) or request.pin or request.input_tokens is not None:
        raise BadRequest("`displaced` goes only with `append`, and not with `pin` or `input_tokens`")
    if not seqs or len(seqs) != len(request.messages) or 0 in seqs:
        raise BadRequest("`displaced` must hold one seq, from 1 up, for each of one or more messages")
    window = state.window
    entries, receipt = await threads.compute(size, partial(_checked, request, seqs, clock.stamp(), window.last))
    earlier = await state.commit(window, displaced=entries, receipt=receipt)
    if earlier and receipt and earlier.content != receipt.content:
        raise Conflict("this key was already used for other messages", {"seq": earlier.seq})
    return Appended(window.last)


def _checked(
    request: requests.Append, seqs: list[int], now: str, last: int
) -> tuple[tuple[Entry, ...], Receipt | None]:
    items = admit([bytes(message) for message in request.messages], 1, request.times, now)
    entries = tuple(replace(item.entry, seq=seq) for item, seq in zip(items, seqs, strict=True))
    if request.key is None:
        return entries, None
    content = sha256(encode((seqs, request.messages))).digest()[:8]
    return entries, Receipt(sha256(request.key.encode()).digest()[:16], content, last)
