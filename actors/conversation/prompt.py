"""`system`: replacing the leading system messages, while every other message keeps its seq."""

from functools import partial

from msgspec.structs import replace

from recentd.actors.compaction.erasure import without_redacted
from recentd.actors.compaction.intake import admit
from recentd.actors.compaction.rounds import Item
from recentd.actors.compaction.window import Window
from recentd.actors.conversation.state import ConversationState
from recentd.actors.runtime import clock, threads
from recentd.protocol.errors import BadRequest, TooLarge
from recentd.protocol.limits import MAX_PINNED_BYTES
from recentd.protocol.replies import Done
from recentd.protocol.requests import System


async def replace_system(state: ConversationState, request: System, size: int) -> Done:
    before = state.window
    items = await threads.compute(size, partial(_checked, before, request, clock.stamp()))
    entries = tuple(item.entry for item in items)
    if [entry.message for entry in entries] == [entry.message for entry in before.prompt]:
        return Done()
    displaced = before.settings.prompt or ()
    if before.last == len(before.system) and before.memo is None:  # there are no other messages yet
        window = await state.truncated(0) if before.last else before
        window = window.extended(items) if items else window
        await state.commit(window, truncate=0, displace=True, displaced=displaced, entries=list(entries))
        return Done()

    in_place = len(entries) == len(before.system)
    window = replace(
        before,
        system=entries if in_place else before.system,
        settings=replace(before.settings, prompt=None if in_place else entries),
    )
    window = (await state.with_room(window.revised())).without_thinking()
    replaced = [new for new, old in zip(entries, before.system, strict=False) if new.message != old.message]
    amended = [new for new in entries if new not in replaced]  # they take the new time, as in the window
    if in_place:
        await state.commit(window, replaced=tuple(replaced), amended=tuple(amended), displaced=displaced)
    else:
        await state.commit(window, displaced=displaced)
    return Done()


def _checked(window: Window, request: System, now: str) -> list[Item]:
    messages = [bytes(message) for message in request.messages]
    if sum(map(len, messages)) > MAX_PINNED_BYTES:
        raise TooLarge(f"past the limit of {MAX_PINNED_BYTES:,} bytes of system messages")
    items = admit(without_redacted(messages, window.settings.redactions), 1, None, now)
    for index, item in enumerate(items):
        if item.role != "system":
            raise BadRequest(f"messages[{index}]: `system` takes only system and developer messages")
    return items
