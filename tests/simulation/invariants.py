"""What must hold of every context and status, given the messages that the daemon has acknowledged."""

import functools
import itertools
import re

from recentd.actors.compaction.tokens import REQUEST_FRAMING, count_message
from recentd.actors.compaction.window import MIN_ROOM
from recentd.protocol.messages import read_packed
from recentd.protocol.messages.editing import ACKNOWLEDGEMENT
from recentd.protocol.policy import Policy
from recentd.scripts.testing.validator import Validator
from tests.simulation.fakes import MARK, marks
from tests.simulation.rig import unpacked

_DEFAULT_POLICY = Policy()
_SHORTENED = re.compile(r"message seq (\d+)")
# Only calls, results, thinking and images are ever repaired or left out.
_MAY_CHANGE = re.compile(r"call|tool_|thinking|reasoning|'id'|image")


def marks_of(messages):
    return marks(str(messages))


def leading_system(history):
    return list(itertools.takewhile(lambda message: message.get("role") in ("system", "developer"), history))


def marks_to_summarise(history):
    return marks_of(history[len(leading_system(history)) :])


@functools.lru_cache(maxsize=4_096)
def _tokens(message):
    return count_message(read_packed(message))


def check_recall(context, history, policy):
    """All that holds of a context even when old messages are quoted in it."""
    assert context.seq == len(history), "a message was lost or doubled"
    if not history:
        assert not context.messages
        return
    counted = REQUEST_FRAMING + sum(_tokens(bytes(each)) for each in context.messages)
    assert counted * policy.token_scale + policy.overhead <= context.tokens <= context.budget

    shown, system = unpacked(context.messages), leading_system(history)
    assert shown[: len(system)] == system
    faults = [each for each in Validator(history).faults(shown) if not ("two shapes" in each and _is_mixed(history))]
    assert not faults, f"{faults}: {shown}"
    foreign = marks_of(shown) - marks_of(history)
    assert not foreign, f"{foreign} is of another conversation, or of a removed message: {shown}"


def _is_mixed(history):
    """Whether it has both Responses parts and another API's, which no provider would take in any form."""
    text = str(history)
    return "'input_text'" in text and ("'type': 'text'" in text or "tool_use" in text)


def check_context(context, history, model, policy=_DEFAULT_POLICY):
    check_recall(context, history, policy)
    shown, system = unpacked(context.messages), leading_system(history)
    verbatim = shown[len(system) :]
    opening = str(verbatim.pop(0)) if verbatim and "<earlier_conv" in str(verbatim[0]) else ""
    _check_verbatim(verbatim, history)

    summarised = model.summarised(opening)
    assert summarised <= marks_of(history), "the memo is of another conversation, or of a removed message"
    if not context.degraded:
        task = marks(opening.partition("<earlier_conv")[0] + opening.partition("</earlier_conv")[2])
        shortened = [history[int(seq) - 1] for seq in _SHORTENED.findall(str(verbatim))]
        missing = marks_to_summarise(history) - summarised - task - marks_of([verbatim, shortened])
        assert not missing, f"{missing} is neither verbatim, covered nor pending: {shown}"


def _check_verbatim(verbatim, history):
    found = [mark[0] for mark in MARK.finditer(str(verbatim))]
    assert len(found) == len(set(found)), "a message is shown twice"
    later = iter(history)
    for message in verbatim:
        text = str(message)
        if ACKNOWLEDGEMENT["content"] not in text and not (_SHORTENED.search(text) or _MAY_CHANGE.search(text)):
            words = marks(text)
            stored = next((each for each in later if words <= marks_of(each)), None)
            assert stored, f"{message} is out of order: {verbatim}"
            assert not words or message == stored or _MAY_CHANGE.search(str(stored)), f"{message} was changed"


def check_refusal(error, policy):
    fixed = sum(error.details[part] for part in ("system", "pins", "overhead"))
    assert error.details["budget"] - fixed < 2 * MIN_ROOM * policy.token_scale, "`cannot_fit`, but there is room"


def check_status(status, history, model):
    assert status.gauge.seq == len(history)
    expected = marks_to_summarise(history[: status.covered])
    assert model.summarised(status.memo) == expected, "the memo is not of the messages that it covers"
    assert status.gauge.degraded or not status.pending
