"""When the window steps, how far, and when a summary is needed.

After every change, call `settled` and then `wanted_job`. A settled window fits, so `context` only has to read it.
A *cut* is an index into `window.groups`: the groups before it leave the window.
A *gap* is the messages that have left the window and that no memo covers yet.
"""

from msgspec import Struct

from recentd.actors.compaction.masking import maskable
from recentd.actors.compaction.step import DIGEST_DIVISOR, clipped_to_fit, emptied, stepped
from recentd.actors.compaction.window import MIN_ROOM, Window
from recentd.protocol.limits import MAX_CONTEXT_BYTES
from recentd.protocol.replies import JobKind

_MIN_NEW_SHARE = 0.1  # of the room; fewer new tokens than this are not worth a request to the model
# A job must read every tool result that was masked since the last job, which takes time. So it starts before masking
# stops working: as soon as masking cannot bring the window down to this share of its target.
_MASKING_TARGET_SHARE = 0.75
_MIN_READABLE_TOKENS = 60  # an unread message clipped below this says too little to be useful
_CHARS_PER_TOKEN = 4
_WORDS_DELAY = 1.5  # more than 1, since the user's words also put off the step at `urgent`


class JobPlan(Struct, frozen=True):
    kind: JobKind
    through: int  # the last message to summarise


class _Fallback(Struct, frozen=True):
    keep_groups: int | None  # how many of the newest groups stay; None for all
    opening_scale: float  # the share of its usual size that the opening may have, not counting pins


# What the hard cap tries, in order, when a normal step is not enough. Each also clips the messages that stay.
_FALLBACKS = (
    _Fallback(keep_groups=None, opening_scale=1.0),  # gives up only the middle of long messages
    _Fallback(keep_groups=None, opening_scale=0.5),  # gives up half of the opening
    _Fallback(keep_groups=1, opening_scale=1.0),  # gives up all groups but the newest
    _Fallback(keep_groups=1, opening_scale=0.25),  # gives up those, and most of the opening
    _Fallback(keep_groups=0, opening_scale=1.0),  # gives up every verbatim message
    _Fallback(keep_groups=0, opening_scale=0.5),  # gives up those, and half of the opening
    _Fallback(keep_groups=0, opening_scale=0.0),  # gives up all that can be left out
)


def is_settled(window: Window) -> bool:
    """Whether no step is needed. This is cheap, and true for most turns."""
    return window.fits and window.fill < window.policy.urgent and not _must_step_now(window)


def settled(window: Window) -> Window:
    """`window` after every step that is needed, so that loading it again does not change it.

    The loop always ends: a pass is kept only if it raises `_progress`, which is bounded.
    """
    while not is_settled(window) and _progress(after := _step_once(window)) > _progress(window):
        window = after
    return window


def _progress(window: Window) -> tuple[int, ...]:
    """Orders windows by how near they are to being settled."""
    layout = window.layout
    return window.fits or layout.unfit, not window.step_due, layout.start, layout.covered, -window.used


def _step_once(window: Window) -> Window:
    """One pass: step up to the memo, then mask tool results, then apply the hard cap, each only if needed."""
    if window.layout.unfit or (window.space < MIN_ROOM and (window.step_due or not window.fits)):
        return emptied(window)
    if _must_step_now(window):
        keep = _kept_messages(window) if _over_max_messages(window) else None
        cut = min(_target_cut(window, keep), _last_covered_cut(window))
        if cut or window.step_due or window.has_gap:
            window = stepped(window, max(cut, _smallest_cut(window)))
    elif window.space >= MIN_ROOM and not (window.fits and _has_signed_thinking(window)):
        if cut := min(_target_cut(window), _last_covered_cut(window)):
            window = stepped(window, cut)
        # Over the budget, masking helps even if it misses the target: it avoids a gap, and gives the job more time.
        target_fill = window.policy.target if window.fits else window.policy.urgent
        if window.fill >= window.policy.urgent and (mask := maskable(window, target_fill)):
            window = stepped(window, _smallest_cut(window), mask=mask)
    return window if window.fits else _hard_capped(window)


def compacted(window: Window) -> Window:
    """Puts the newest memo in the opening now, and keeps as few verbatim messages as the memo and the policy allow."""
    if window.layout.unfit or window.space < MIN_ROOM:
        return window
    return settled(
        stepped(window, min(_target_cut(window, window.policy.keep_messages or 0), _last_covered_cut(window)))
    )


def compact_through(window: Window) -> int:
    """The last message that `compact` would take out of the window."""
    return _last_before(window, _target_cut(window, window.policy.keep_messages or 0))


def wanted_job(window: Window) -> JobPlan | None:
    if not window.policy.auto or window.layout.unfit:
        return None
    covered = window.covered
    if covered + 1 < window.layout.start:
        return JobPlan("catch_up", window.closed_through)
    if _over_max_messages(window) and not (
        window.has_newer_memo and in_tool_turn(window)
    ):  # or each round would start a job
        through = _last_before(window, _target_cut(window, _kept_messages(window)))
        if through > covered and has_more_than_task(window, through):
            return JobPlan("count", through)
    if window.fill <= window.policy.soft:
        return None
    if window.fill <= _soft(window) or window.space < MIN_ROOM or (window.has_newer_memo and _last_covered_cut(window)):
        return None
    through = window.closed_through
    new_tokens = sum([group.tokens for group in window.groups if covered < group.last <= through])
    if new_tokens < window.room * _MIN_NEW_SHARE or not (window.layout.start or window.unread):
        return None
    return None if maskable(window, window.policy.target * _MASKING_TARGET_SHARE) else JobPlan("auto", through)


def has_more_than_task(window: Window, through: int) -> bool:
    """Whether there is more up to `through` than the task, which the opening keeps anyway."""
    only_task = window.policy.keep_first_user and through == window.settings.first_user == len(window.system) + 1
    return through > len(window.system) and not only_task


def idle_through(window: Window) -> int | None:
    """The last message that idle maintenance would compact, or None if it has nothing to do."""
    policy = window.policy
    if not (policy.idle and policy.auto and window.fits and (window.fill > policy.soft or _over_max_messages(window))):
        return None
    if in_tool_turn(window):
        return None
    through = compact_through(window)
    return (
        through
        if through >= window.start and has_more_than_task(window, through) and window.space >= MIN_ROOM
        else None
    )


def in_tool_turn(window: Window) -> bool:
    """Whether the model has yet to finish a turn that holds signed thinking. Optional steps wait until it has."""
    at = window.newest_round
    return at is not None and any(item.calls for item in window.groups[at].items) and _has_signed_thinking(window)


def _soft(window: Window) -> float:
    """The fill at which a job starts. What follows it stays at the next step, so the user's words delay it a little."""
    policy, words = window.policy, window.layout.parts.get("words", 0)
    if not words:
        return policy.soft
    return policy.soft + min(_WORDS_DELAY * words / window.working_room, (policy.urgent - policy.soft) / 2)


def _must_step_now(window: Window) -> bool:
    if window.step_due:
        return True
    due = window.has_newer_memo and (
        window.covered + 1 >= window.start if window.has_gap else _over_max_messages(window)
    )
    return due and not (window.fits and in_tool_turn(window))


def _over_max_messages(window: Window) -> bool:
    max_messages = window.policy.max_messages
    return max_messages is not None and window.last - window.start + 1 > max_messages


def _kept_messages(window: Window) -> int:
    return window.policy.keep_messages or (window.policy.max_messages or 0) // 2


def _has_signed_thinking(window: Window) -> bool:
    """Whether the current turn holds signed thinking. A step would remove it, so steps wait for the next user turn."""
    return next((group.thinking for group in reversed(window.groups) if group.thinking is not None), False)


def _hard_capped(window: Window) -> Window:
    """The hard cap: makes the window fit without a summary. It leaves a gap, and then tries `_FALLBACKS`."""
    window = stepped(window, _target_cut(window, gap=True))
    if not window.fits and window.unread:
        window = stepped(window, window.unread)
    if window.fits:
        return window
    if len(window.groups) * _MIN_READABLE_TOKENS > window.room:
        # A long run of messages with no reply: they cannot all stay.
        window = stepped(window, _target_cut(window, gap=True, anywhere=True))
    for fallback in _FALLBACKS:
        cut = 0 if fallback.keep_groups is None else max(0, len(window.groups) - fallback.keep_groups)
        scale = fallback.opening_scale
        smaller = stepped(window, cut, opening_scale=scale) if cut or scale < 1 else window
        if fitted := (smaller if smaller.fits else clipped_to_fit(smaller)):
            return fitted
    return emptied(window)


def _valid_cuts(window: Window) -> list[int]:
    """Where the verbatim part may begin: at a round, since the opening before it is a user's message."""
    if window.newest_round is None:
        return list(range(window.unread + 1))
    return [at for at, group in enumerate(window.groups) if group.is_round]


def _smallest_cut(window: Window) -> int:
    """The smallest cut after which a round follows the opening; 0 if the memo covers no stored message."""
    return 0 if window.memo and window.memo.covered <= len(window.system) else _valid_cuts(window)[0]


def _last_covered_cut(window: Window) -> int:
    """The largest cut that leaves no gap."""
    covered, groups = window.covered, window.groups
    if covered < window.start:
        return 0
    return next((at for at in reversed(_valid_cuts(window)) if at and groups[at].first <= covered + 1), 0)


def _target_cut(window: Window, keep: int | None = None, *, gap: bool = False, anywhere: bool = False) -> int:
    """The cut that brings the window to about its target, and keeps at most about `keep` messages.

    With `gap`, it leaves room for a digest of the gap. With `anywhere`, it need not be at the start of a round.
    """
    groups, room = window.groups, window.room
    if not groups:
        return 0
    parts = window.layout.parts
    memo = min(len(window.memo.text) // _CHARS_PER_TOKEN, room // 2) if window.memo else 0
    record = max(memo, parts.get("memo", 0)) + parts.get("ledger", 0) + (room // DIGEST_DIVISOR if gap else 0)
    target = window.policy.target * room
    # The user's words take the place of verbatim messages, so that they bring the next step no nearer.
    allowed = max(max(target - record, target / 3) - parts.get("words", 0), target / 6)

    cuts = range(len(groups)) if anywhere else _valid_cuts(window)
    best, tokens, size, images, at = cuts[-1], 0, 0, 0, len(groups)
    for cut in reversed(cuts):
        tokens += sum([group.tokens for group in groups[cut:at]])
        size += sum([group.size for group in groups[cut:at]])
        images += sum([item.images for group in groups[cut:at] for item in group.items])
        at = cut
        if tokens > allowed or size > MAX_CONTEXT_BYTES // 3 or images > window.policy.target * window.image_room:
            break
        if keep is not None and window.last - groups[cut].first + 1 > keep + (keep > 0):
            break
        best = cut
    return best


def _last_before(window: Window, cut: int) -> int:
    return window.groups[cut].first - 1 if window.groups else window.last
