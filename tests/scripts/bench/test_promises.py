"""Each check passes on what a correct daemon gives, and fails on what a faulty one would."""

from types import SimpleNamespace

import pytest

from recentd.protocol import Hit, Policy
from recentd.scripts.bench.corpus import Corpus
from recentd.scripts.bench.loadtest.conversation import ScriptedConversation
from recentd.scripts.bench.loadtest.promises import FITS, FLAT, KEEPS, NO_LOSS, NO_STALL, Interruption, PromiseChecker
from recentd.scripts.testing.validator import Validator

TEXT = Corpus([({"role": "user", "content": f"{n}?"}, {"role": "assistant", "content": f"Yes, {n}."}) for n in "xyz"])
SCRIPT = ScriptedConversation(TEXT, index=0, turns=2, seq=9, tokens=100)
HISTORY = SCRIPT.messages(2)


@pytest.fixture
def checker():
    return PromiseChecker(Policy(budget=1_000), stall=2, validator=Validator())


def breached(checker):
    return [verdict.promise for verdict in checker.verdicts() if verdict.breaches]


def turn(checker, *, before=100, tokens=120, seq=11, seconds=0.01):
    script = ScriptedConversation(TEXT, index=0, turns=2, seq=9, tokens=before)
    checker.turn(script, script.turn(2), SimpleNamespace(tokens=tokens, seq=seq), 50, 50 + seconds)
    return breached(checker)


@pytest.mark.parametrize(
    ("reply", "promises"),
    [
        ({}, []),
        ({"tokens": 1_001}, [FITS]),
        ({"seq": 9}, [NO_LOSS]),
        ({"seq": 13}, [NO_LOSS]),
        ({"seconds": 3}, [NO_STALL]),
        ({"seconds": 3, "before": 850}, [NO_STALL]),
        ({"seconds": 3, "before": 995}, []),
    ],
)
def test_every_reply_is_judged(checker, reply, promises):
    assert turn(checker, **reply) == promises


def test_a_blocking_policy_may_wait_from_urgent(checker):
    checker.policy = Policy(budget=1_000, blocking=True)
    assert turn(checker, seconds=3, before=850) == []
    assert turn(checker, seconds=3, before=500) == [NO_STALL]


@pytest.mark.parametrize(("away", "promises"), [((51, 52), []), ((10, 12), [NO_STALL]), ((60, 61), [NO_STALL])])
def test_a_kill_excuses_only_the_turns_that_it_met(checker, away, promises):
    checker.interruptions.append(Interruption(*away))
    assert turn(checker, seconds=3) == promises


@pytest.mark.parametrize(
    ("context", "promises"),
    [
        (HISTORY, []),
        ([{"role": "user", "content": "word " * 1_000}, *HISTORY], [FITS]),
        ([*HISTORY, {"role": "tool", "tool_call_id": "nobody", "content": "ok"}], [FITS]),
        (HISTORY[2:], [KEEPS]),
        (HISTORY[:2] + HISTORY[4:], [KEEPS]),
        (HISTORY[:4] + HISTORY[5:], [KEEPS]),
        (HISTORY[:-1], [KEEPS]),
    ],
    ids=["whole", "miscounted", "orphan result", "no task", "no pin", "no identifier", "no newest message"],
)
def test_sampled_contexts_are_judged(checker, context, promises):
    checker.context(SCRIPT, context)
    assert breached(checker) == promises


@pytest.mark.parametrize(
    ("stored", "in_doubt", "promises"),
    [
        (HISTORY, False, []),
        (HISTORY[:-1], True, [NO_LOSS]),
        (HISTORY + HISTORY[-2:], False, [NO_LOSS]),
        ([*HISTORY[:-1], {"role": "assistant", "content": "No."}], False, [NO_LOSS]),
        (SCRIPT.messages(3), True, []),
        (SCRIPT.messages(3), False, [NO_LOSS]),
        (SCRIPT.messages(3)[:-1], True, [NO_LOSS]),
    ],
    ids=["same", "lost", "twice", "changed", "unanswered", "never sent", "half a batch"],
)
def test_the_history_is_what_was_acknowledged(checker, stored, in_doubt, promises):
    checker.history(SCRIPT, stored, in_doubt=in_doubt)
    assert breached(checker) == promises


@pytest.mark.parametrize(("seq", "promises"), [(1, []), (2, [NO_LOSS])])
def test_the_first_message_must_be_found_again(checker, seq, promises):
    checker.search(SCRIPT, [Hit(seq, "", "", 1.0)])
    assert breached(checker) == promises


@pytest.mark.parametrize(
    ("samples", "promises"), [([50, 90, 100, 101, 100, 140, 102, 100], []), (range(100, 200), [FLAT]), ([1], [FLAT])]
)
def test_warming_up_is_flat_and_a_leak_is_not(checker, samples, promises):
    checker.flat("memory", samples)
    assert breached(checker) == promises
