"""What must hold of every context and status, given the messages that the daemon has acknowledged."""

import functools

from recentd.actors.compaction.tokens import REQUEST_FRAMING, count_message
from recentd.protocol.messages import read_packed
from tests.simulation.fakes import marks
from tests.simulation.rig import unpacked


def marks_of(messages):
    return marks(" ".join(message["content"] for message in messages))


@functools.lru_cache(maxsize=4_096)
def _tokens(message):
    return count_message(read_packed(message))


def check_context(context, history, model):
    assert context.seq == len(history), "a message was lost or doubled"
    if not history:
        assert not context.messages
        return
    assert REQUEST_FRAMING + sum(_tokens(bytes(each)) for each in context.messages) <= context.tokens <= context.budget

    shown = unpacked(context.messages)
    system = int(history[0]["role"] == "system")
    assert shown[:system] == history[:system]
    opening = shown[system]["content"] if shown[system:] and "<earlier_conv" in shown[system]["content"] else ""
    verbatim = shown[system + bool(opening) :]
    if opening and verbatim and not marks_of(verbatim[:1]) and "message seq" not in verbatim[0]["content"]:
        del verbatim[0]  # the word from the assistant that keeps two user messages apart
    gone = history[system : len(history) - len(verbatim)]
    for given, stored in zip(verbatim, history[system + len(gone) :], strict=True):
        assert given == stored or (given["role"] == stored["role"] and "message seq" in given["content"])

    summarised = model.summarised(opening)
    foreign = (marks_of(shown) | summarised) - marks_of(history)
    assert not foreign, f"{foreign} is of another conversation, or of a removed message: {shown}"
    if not context.degraded:
        task = marks(opening.partition("<earlier_conv")[0])
        assert marks_of(gone) <= summarised | task, "a message is neither verbatim, covered nor pending"


def check_status(status, history, model):
    assert status.gauge.seq == len(history)
    covered = [message for message in history[: status.covered] if message["role"] != "system"]
    assert model.summarised(status.memo) == marks_of(covered), "the memo is not of the messages that it covers"
    assert status.gauge.degraded or not status.pending
