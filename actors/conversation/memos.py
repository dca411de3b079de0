"""Taking a memo that a caller brings, or one that replaces the present memo."""

from functools import partial

from msgspec.structs import replace

from recentd.actors.compaction import plan
from recentd.actors.compaction.erasure import erased
from recentd.actors.compaction.step import stepped
from recentd.actors.compaction.tokens import count_up_to
from recentd.actors.compaction.window import MIN_ROOM, Window
from recentd.actors.conversation.state import ConversationState
from recentd.actors.runtime import clock, threads
from recentd.protocol.errors import BadRequest, NotFound, TooLarge
from recentd.protocol.limits import MAX_MEMO_CHARS
from recentd.storage.records import Memo


async def take_summary(state: ConversationState, summary: str, covered: int | None, *, redo: bool = False) -> None:
    """`compact` with the caller's own summary."""
    window = state.window
    if covered is None:
        if not summary.strip():
            raise BadRequest("`summary` is blank")
        most = window.room // 2
        if count_up_to(summary, most) > most:
            raise TooLarge(f"`summary` is past the limit of half the room, which is {most:,} tokens here")
        covered = present_memo(window).covered if redo else max(plan.compact_through(window), window.covered)
    elif covered > window.last:
        raise NotFound(f"`covered` is {covered}, but the last message is {window.last}")
    if len(summary) > MAX_MEMO_CHARS:
        raise TooLarge(f"`summary` is past the limit of {MAX_MEMO_CHARS:,} characters")
    summary = await threads.compute(len(summary), partial(erased, summary, window.settings.redactions))
    memo = Memo(covered, summary, clock.now())
    window = replace(window, memo=memo)
    if covered < window.layout.covered:
        window = await state.rebuilt(window)
    await state.commit(window, step=with_memo_in_opening if redo else plan.compacted, memo=memo)


def present_memo(window: Window) -> Memo:
    if window.memo is None:
        raise NotFound("there is no memo to redo")
    return window.memo


def with_memo_in_opening(window: Window) -> Window:
    """Writes the opening anew, if there is one, and lets no message leave that need not."""
    return plan.settled(stepped(window, 0) if window.layout.opening and window.space >= MIN_ROOM else window)
