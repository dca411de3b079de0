"""Estimating the provider's token count from ours, using the input counts that callers report.

The estimate is `scale * ours + offset`. The offset is what the caller adds to a context, such as tool definitions.
"""

from msgspec.structs import replace

from recentd.actors.compaction.window import Window
from recentd.protocol.messages import read_packed
from recentd.protocol.messages.shape import HOSTED
from recentd.protocol.messages.unfolding import unfolded
from recentd.protocol.policy import Policy
from recentd.storage.records import Calibration

_MIN_SCALE, _MAX_SCALE = 0.5, 4.0
_PRIOR_TOKENS = 200.0  # the weight of `token_scale` before any report
_MAX_EVIDENCE_TOKENS = 20_000.0  # older evidence fades, so that a change of model is followed


def calibrated(previous: Calibration | None, policy: Policy, ours: int, theirs: int) -> Calibration | None:
    """The scale comes from how the two counts grow together, and the offset is what then remains."""
    if theirs < ours * min(_MIN_SCALE, policy.token_scale) or ours <= 0:
        return previous  # not a count of that context: most likely its cached part was left out
    scale, evidence = policy.token_scale, _PRIOR_TOKENS
    if previous:
        scale, evidence = previous.scale, min(previous.evidence, _MAX_EVIDENCE_TOKENS)
        growth = ours - previous.ours
        if growth and _MIN_SCALE <= (observed := (theirs - previous.theirs) / growth) <= _MAX_SCALE:
            scale = (scale * evidence + observed * abs(growth)) / (evidence + abs(growth))
            evidence += abs(growth)
    scale = min(scale, theirs / ours)

    # The offset is limited to half of the budget. Any larger difference is put into the scale.
    max_offset = max(policy.overhead, policy.budget // 2)
    if theirs - scale * ours > max_offset:
        scale = (theirs - max_offset) / ours
        if scale > _MAX_SCALE:
            return previous  # one absurd report must not leave the conversation without room
    return Calibration(scale, round(theirs - scale * ours), ours, theirs, evidence)


def ran_server_tools(window: Window) -> bool:
    """Whether the provider ran tools within the newest reply. Its count is then a sum over several passes."""
    at = window.newest_round
    for item in () if at is None else window.groups[at].items:
        reading = unfolded(read_packed(item.entry.message)) if item.role == "assistant" else None
        if reading and HOSTED in [call.shape for call in reading.calls] + [result.shape for result in reading.results]:
            return True
    return False


def with_overhead(calibration: Calibration, change: int) -> Calibration:
    """After the caller's overhead has changed by so many of our tokens."""
    shift = max(round(change * calibration.scale), -calibration.offset)
    return replace(calibration, offset=calibration.offset + shift, theirs=calibration.theirs + shift)
