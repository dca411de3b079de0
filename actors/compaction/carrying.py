"""What stays beside the opening when the messages that changed the tools or settings have left the window."""

from collections.abc import Sequence

from recentd.actors.compaction.rounds import Group, standing_in, unpack
from recentd.protocol.messages.lasting import carried
from recentd.storage.records import Entry

Entries = tuple[Entry, ...]


def carried_on(before: Entries, after: Entries, leaving: Sequence[Group]) -> tuple[Entries, Entries]:
    """What stands before and after the opening once `leaving` has left, given what stands there now."""
    entries = [item.entry for group in leaving if any(item.lasts for item in group.items) for item in group.items]
    if not entries:
        return before, after
    first, then = (
        tuple(standing_in(entries[-1], message).entry for message in messages)
        for messages in carried([unpack(entry.message) for entry in (*before, *after, *entries)])
    )
    return first, then
