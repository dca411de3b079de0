"""When the window steps, how far, and when a summary is wanted.

After every change: first `settled`, then `wanted_job`. A settled window fits, so `context` is a plain read.
"""

from msgspec import Struct

from recentd.actors.compaction.masking import maskable
from recentd.actors.compaction.step import DIGEST_SHARE, clipped_to_fit, emptied, stepped
from recentd.actors.compaction.window import MIN_ROOM, Window
from recentd.protocol.limits import MAX_CONTEXT_BYTES
from recentd.protocol.replies import JobKind

_WORTH_A_CALL = 0.1  # of the room: less that is new does not justify a request
# Stubs pile up, and the job that follows them has all their results to read. So it starts while masking still works:
# once masking can no longer reach this share of the target.
_MASKING_LASTS = 0.75
_READABLE_TOKENS = 60  # an unread message clipped below this says too little to be worth its place
_CHARS_PER_TOKEN = 4


class Wanted(Struct, frozen=True):
    kind: JobKind
    through: int


def is_settled(window: Window) -> bool:
    """True for most turns, and cheap: nothing calls for a step."""
    return window.fits and window.fill < window.policy.urgent and not _steps_at_once(window)


def settled(window: Window) -> Window:
    """`window` after every step that the rules call for, so that a load finds none left to take.

    This ends whatever the rules do: a pass is kept only if it raises `_progress`, which is bounded.
    """
    while not is_settled(window) and _progress(moved := _moved(window)) > _progress(window):
        window = moved
    return window


def _progress(window: Window) -> tuple[int, ...]:
    layout = window.layout
    return window.fits or layout.unfit, not window.step_due, layout.start, layout.covered, -window.used


def _moved(window: Window) -> Window:
    if window.layout.unfit or (window.space < MIN_ROOM and (window.step_due or not window.fits)):
        return emptied(window)
    if _steps_at_once(window):
        keep = _kept_messages(window) if _over_count(window) else None
        cut = min(_cut(window, keep), _reach(window))
        if cut or window.step_due or window.has_gap:
            window = stepped(window, max(cut, _first_cut(window)))
    elif window.space >= MIN_ROOM and not (window.fits and _mid_thought(window)):
        if cut := min(_cut(window), _reach(window)):
            window = stepped(window, cut)
        # Past the budget, stubs that fall short of the target still spare a gap, and give the job more time.
        enough = window.policy.target if window.fits else window.policy.urgent
        if window.fill >= window.policy.urgent and (mask := maskable(window, enough)):
            window = stepped(window, _first_cut(window), mask=mask)
    return window if window.fits else _capped(window)


def compacted(window: Window) -> Window:
    """Takes the newest memo at once, and keeps as little verbatim as it and the policy allow."""
    if window.layout.unfit or window.space < MIN_ROOM:
        return window
    return settled(stepped(window, min(_cut(window, window.policy.keep_messages or 0), _reach(window))))


def compact_through(window: Window) -> int:
    """The last message that `compact` would take out of the window."""
    return _last_before(window, _cut(window, window.policy.keep_messages or 0))


def wanted_job(window: Window) -> Wanted | None:
    if not window.policy.auto or window.layout.unfit:
        return None
    covered = window.covered
    if covered + 1 < window.layout.start:
        return Wanted("catch_up", window.closed_through)
    if _over_count(window) and not (window.memo_waits and in_tool_turn(window)):  # or each round would start a job
        through = _last_before(window, _cut(window, _kept_messages(window)))
        if through > covered and foldable(window, through):
            return Wanted("count", through)
    if window.fill <= window.policy.soft or window.space < MIN_ROOM or (window.memo_waits and _reach(window)):
        return None
    through = window.closed_through
    fresh = sum([group.tokens for group in window.groups if covered < group.last <= through])
    if fresh < window.room * _WORTH_A_CALL or not (window.layout.start or window.unread):
        return None
    return None if maskable(window, window.policy.target * _MASKING_LASTS) else Wanted("auto", through)


def foldable(window: Window, through: int) -> bool:
    """Whether there is more up to `through` than the task, which the opening keeps anyway."""
    only_task = window.policy.keep_first_user and through == window.settings.first_user == len(window.system) + 1
    return through > len(window.system) and not only_task


def idle_through(window: Window) -> int | None:
    """What maintenance would compact once the conversation is quiet, if it is over its trigger."""
    policy = window.policy
    if not (policy.idle and policy.auto and window.fits and (window.fill > policy.soft or _over_count(window))):
        return None
    if in_tool_turn(window):
        return None
    through = compact_through(window)
    return through if through >= window.start and foldable(window, through) and window.space >= MIN_ROOM else None


def in_tool_turn(window: Window) -> bool:
    """Whether the model has yet to finish a turn that holds signed thinking. No step that can wait is taken then."""
    at = window.newest_round
    return at is not None and any(item.calls for item in window.groups[at].items) and _mid_thought(window)


def _steps_at_once(window: Window) -> bool:
    if window.step_due:
        return True
    due = window.memo_waits and (window.covered + 1 >= window.start if window.has_gap else _over_count(window))
    return due and not (window.fits and in_tool_turn(window))


def _over_count(window: Window) -> bool:
    most = window.policy.max_messages
    return most is not None and window.last - window.start + 1 > most


def _kept_messages(window: Window) -> int:
    return window.policy.keep_messages or (window.policy.max_messages or 0) // 2


def _mid_thought(window: Window) -> bool:
    """A step now would cost a tool loop its signed thinking, so it is put off to the next user turn."""
    return next((group.thinking for group in reversed(window.groups) if group.thinking is not None), False)


def _capped(window: Window) -> Window:
    """The hard cap: the window steps past the memo, and then gives up as little more as it must."""
    window = stepped(window, _cut(window, gap=True))
    if not window.fits and window.unread:
        window = stepped(window, window.unread)
    if window.fits:
        return window
    if len(window.groups) * _READABLE_TOKENS > window.room:
        # A long run of messages with no reply: they cannot all stay.
        window = stepped(window, _cut(window, gap=True, anywhere=True))
    for cut, squeeze in ((0, 1.0), (0, 0.5), (-1, 1.0), (-1, 0.25), (None, 1.0), (None, 0.5), (None, 0.0)):
        leaving = len(window.groups[:cut])
        smaller = stepped(window, leaving, squeeze=squeeze) if leaving or squeeze < 1 else window
        if fitted := (smaller if smaller.fits else clipped_to_fit(smaller)):
            return fitted
    return emptied(window)


def _cuts(window: Window) -> list[int]:
    """Where the verbatim part may begin: at a round, since the opening before it is a user's message."""
    if window.newest_round is None:
        return list(range(window.unread + 1))
    return [at for at, group in enumerate(window.groups) if group.is_round]


def _first_cut(window: Window) -> int:
    """The least that must leave for a round to follow the opening. A memo from before message 1 moves nothing."""
    return 0 if window.memo and window.memo.covered <= len(window.system) else _cuts(window)[0]


def _reach(window: Window) -> int:
    """The furthest cut that leaves no gap."""
    covered, groups = window.covered, window.groups
    if covered < window.start:
        return 0
    return next((at for at in reversed(_cuts(window)) if at and groups[at].first <= covered + 1), 0)


def _cut(window: Window, keep: int | None = None, *, gap: bool = False, anywhere: bool = False) -> int:
    """The cut that brings the window to about its target, with at most `keep` messages give or take a round."""
    groups, room = window.groups, window.room
    if not groups:
        return 0
    parts = window.layout.parts
    memo = min(len(window.memo.text) // _CHARS_PER_TOKEN, room // 2) if window.memo else 0
    record = max(memo, parts.get("memo", 0)) + parts.get("ledger", 0) + (room // DIGEST_SHARE if gap else 0)
    target = window.policy.target * room
    allowed = max(target - record, target / 3)

    cuts = range(len(groups)) if anywhere else _cuts(window)
    best, tokens, size, at = cuts[-1], 0, 0, len(groups)
    for cut in reversed(cuts):
        tokens += sum([group.tokens for group in groups[cut:at]])
        size += sum([group.size for group in groups[cut:at]])
        at = cut
        if tokens > allowed or size > MAX_CONTEXT_BYTES // 3:
            break
        if keep is not None and window.last - groups[cut].first + 1 > keep + (keep > 0):
            break
        best = cut
    return best


def _last_before(window: Window, cut: int) -> int:
    return window.groups[cut].first - 1 if window.groups else window.last
