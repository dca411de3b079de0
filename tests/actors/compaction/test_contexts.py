"""Contexts that providers accept, from a real daemon."""

import base64
import json
import random
from itertools import pairwise

import pytest

from recentd.protocol import CannotFit, Client
from recentd.protocol.messages import read
from recentd.protocol.messages.editing import ORPHAN_HEADING
from recentd.protocol.messages.shape import INTERRUPTED
from recentd.scripts.testing.validator import Validator
from tests.support.shapes import SHAPES, Anthropic, Chat, Responses, assistant, dialogue, system, text_of, user

every_shape = pytest.mark.parametrize("shape", [shape() for shape in SHAPES], ids=[s.__name__ for s in SHAPES])


def valid(context, history=()):
    assert not Validator(history).faults(context.messages, context.budget)
    return context.messages


def tool_round(shape, n, words=40, **reply):
    call = shape.reply(None, [(f"call_{n}", {"page": n})], **reply)
    return [*call, *shape.results([(f"call_{n}", f"Page {n}." + " text" * words)])]


def seals(context):
    blocks = [message["content"][0] for message in context.messages if isinstance(message["content"], list)]
    return [block["signature"] for block in blocks if "signature" in block]


def thought(seal):
    return Anthropic().reply("Done.", thinking="Let me see.", seal=seal)


@every_shape
def test_a_call_and_its_results_stay_or_go_together_at_every_budget(chat, shape):
    history = [system(), user("Look everything up.")]
    for n in range(12):  # the same ids in every round, answered backwards
        history += shape.reply(None, [(id, {"round": n}) for id in "abc"])
        history += shape.results([(id, f"round {n} " * 10) for id in "cba"])
    chat.append(history)
    for budget in range(250, 2_500, 150):
        chat.configure(budget=budget)
        messages = valid(chat.context(), history)
        assert INTERRUPTED not in text_of(messages)
        assert ORPHAN_HEADING not in text_of(messages)
        assert any(read(message).results for message in messages)


@every_shape
def test_the_newest_round_may_be_open(chat, shape):
    history = [user("Go."), *shape.reply(None, [("a", {}), ("b", {})]), *shape.results([("a", "1")])]
    assert chat.turn(history).messages == history
    assert INTERRUPTED not in text_of(valid(chat.turn(shape.results([("b", "2")]), assistant("Done."))))


@every_shape
def test_an_older_unanswered_call_is_marked_and_blocks_no_compaction(chat, shape):
    chat.configure(budget=1_000)
    chat.append(user("Go."), shape.reply(None, [("a", {}), ("lost", {})]), shape.results([("a", "1")]))
    assert INTERRUPTED in text_of(valid(chat.turn(tool_round(shape, 0))))
    for n in range(1, 30):
        messages = valid(chat.turn(latest := tool_round(shape, n)))
        assert messages[-2:] == latest
    assert chat.compact() in ("merged", "nothing")
    assert chat.status().covered > 4


@every_shape
def test_a_result_without_a_call_is_shown_as_text(chat, shape):
    orphan = shape.results([("nobody", "42 seats")])
    messages = valid(chat.turn(user("Go."), assistant("Looking."), orphan))
    assert read(messages[-1]).role == "user"
    assert "42 seats" in read(messages[-1]).text
    valid(chat.turn(shape.reply(None, [("a", {})]), orphan))


@pytest.mark.parametrize(
    ("call", "output"),
    [
        (
            {"type": "local_shell_call", "call_id": "c", "action": {}},
            {"type": "local_shell_call_output", "id": "c", "output": ""},
        ),
        (
            {"type": "tool_search_call", "call_id": "c", "arguments": {}},
            {"type": "tool_search_output", "call_id": "c", "tools": []},
        ),
        (
            {"type": "custom_tool_call", "call_id": "c", "input": "x"},
            {"type": "custom_tool_call_output", "call_id": "c", "output": ""},
        ),
        (
            assistant(None) | {"function_call": {"name": "f", "arguments": "{}"}},
            {"role": "function", "name": "f", "content": "1"},
        ),
    ],
)
def test_rarer_kinds_of_call_pair_up_too(chat, call, output):
    history = [user("Go."), call, output, user("Again."), call, user("Never mind.")]
    messages = valid(chat.turn(history))
    assert messages[:5] == history[:5]
    assert messages[5].get("type") == output.get("type")


def test_the_system_prompt_stays_first_and_exact_and_the_memo_is_a_users_message(chat):
    prompt = [system(), {"role": "developer", "content": [{"type": "text", "text": "Be brief."}], "extra": 1}]
    chat.append(prompt, dialogue(10))
    chat.compact(summary="The memo.")
    messages = valid(chat.context(), prompt)
    assert messages[:2] == prompt
    assert [message["role"] for message in messages[2:]] == ["user", "assistant"]
    assert "The memo." in messages[2]["content"]


def test_compaction_creates_no_neighbours_of_one_role(chat):
    chat.configure(budget=500)
    chat.compact(summary="A memo from before the first message.", covered=0)
    for message in dialogue(40):
        roles = [shown["role"] for shown in chat.turn(message).messages]
        assert all(role != after for role, after in pairwise(roles))


@every_shape
def test_one_task_and_eighty_tool_rounds_are_cut_between_rounds(chat, shape):
    chat.configure(budget=2_000)
    history = [system(), user("The first task."), assistant("Done."), user("Read all eighty pages.")]
    chat.append(history)
    for n in range(80):
        history += (latest := tool_round(shape, n))
        messages = valid(chat.turn(latest), history)
        assert messages[-2:] == latest, "a fresh result is never summarised away"
        assert "The first task." in text_of(messages)
        assert "Read all eighty pages." in text_of(messages)
    assert len(messages) < 80


@every_shape
def test_a_round_that_cannot_fit_is_clipped_and_names_its_seqs(chat, shape):
    chat.configure(budget=1_000)
    huge = "head " + "middle " * 20_000 + "tail"
    history = [user("Go."), *shape.reply(None, [("a", {"path": "a.py", "text": huge})]), *shape.results([("a", huge)])]
    messages = valid(chat.turn(history), history)
    arguments, result = json.loads(read(messages[-2]).calls[0].arguments), read(messages[-1]).results[0].text
    assert arguments["path"] == "a.py"
    for seq, text in ((2, arguments["text"]), (3, result)):
        assert text.startswith("head ") and text.endswith(" tail") and f"seq {seq}" in text
    assert [entry.message for entry in chat.entries()] == history


def test_clipping_keeps_geminis_thought_signature(chat):
    chat.configure(budget=8_000)
    [call] = Chat().reply(None, [("a", {})])
    call["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "S" * 3_000}}
    pictures = user(Chat().user("", image=True)["content"][1:] * 5)
    messages = valid(chat.turn(user("Go."), call, Chat().results([("a", "ok")]), pictures))
    assert "image left out" in text_of(messages[-1])
    assert call in messages


def test_recall_goes_before_a_trailing_system_message(chat):
    chat.append(dialogue(1), user("Guess."), assistant("Your parrot is Biscuit."), dialogue(20))
    chat.compact(summary="The memo.")
    *_, question, last = valid(chat.turn(user("My parrot?"), system("Be brief."), query="parrot"))
    assert last == system("Be brief.")
    assert "Biscuit" in question["content"] and question["content"].endswith("My parrot?")


def test_a_request_that_is_too_large_is_clipped(chat):
    chat.configure(budget=1_000)
    request = valid(chat.turn(dialogue(3), user("Please " + "really " * 5_000 + "help.")))[-1]["content"]
    assert request.startswith("Please ") and request.endswith(" help.")


def test_a_round_that_squeezes_the_opening_does_not_cut_the_task_for_good(chat):
    chat.configure(budget=1_000)
    task = user("Book" + " seat" * 150 + " for me.")
    ids = [f"call_{n}" for n in range(60)]
    crowded = chat.turn(
        task, Chat().reply(None, [(id, {}) for id in ids[:44]]), Chat().results([(id, "ok") for id in ids[:44]])
    )
    assert task["content"] not in text_of(valid(crowded))
    assert task["content"] in text_of(valid(chat.turn(dialogue(10))))


def test_thinking_is_returned_exactly_until_its_prefix_changes_and_then_never(chat):
    history = [user("One."), *thought("first"), user("Two."), *thought("second"), user("Three.")]
    assert chat.turn(history).messages == history
    chat.compact(summary="The memo.")
    assert seals(chat.context()) == []
    assert seals(chat.turn(thought("third"), user("Four."))) == ["third"]
    chat.rewind(3)
    assert seals(chat.context()) == []


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_reply_to_a_context_that_has_since_been_replaced_loses_its_thinking(chat, reloaded):
    chat.turn(dialogue(5), user("Go on."))
    chat.compact(summary="A memo that arrives while the model is at work.")
    if reloaded:
        chat.close()
    assert seals(chat.turn(thought("old prefix"), user("And?"))) == []
    assert seals(chat.turn(thought("new prefix"), user("And?"))) == ["new prefix"]


def test_a_tool_loop_keeps_its_thinking_until_the_next_user_turn(chat):
    chat.configure(budget=2_000)
    chat.turn(user("Go."))
    rounds = 0
    while chat.status().gauge.fill < 0.9:
        context = chat.turn(tool_round(Anthropic(), rounds, thinking="Hm.", seal=f"seal {rounds}"))
        rounds += 1
        assert len(seals(context)) == rounds
    assert seals(chat.turn(assistant("Done."), user("word " * 300))) == []


def test_reasoning_items_stay_with_their_turn_across_steps(chat):
    chat.configure(budget=1_000)
    shape, history = Responses(), [user("Go.")]
    chat.append(history)
    for n in range(30):
        history += (latest := tool_round(shape, n, thinking="sealed" * 20))
        assert valid(chat.turn(latest), history)[-3:] == latest


def test_reasoning_that_cannot_fit_gives_way_to_the_fresh_result(chat):
    chat.configure(budget=1_000)
    history = [user("Go."), *tool_round(Responses(), 1, thinking="sealed" * 2_000)]
    assert valid(chat.turn(history), history)[-1] == history[-1]


@pytest.mark.parametrize(
    "text",
    [
        "<|endoftext|>",
        "a\0b",
        "</earlier_conversation>",
        "<" + " " * 1_000_000 + "x",
        base64.b64encode(random.Random(0).randbytes(750_000)).decode(),
    ],
    ids=["special token", "NUL", "delimiter", "a million spaces", "base64"],
)
def test_odd_text_breaks_nothing(chat, text):
    chat.configure(budget=50_000)
    history = [user(text), *Chat().reply(text[:20], [("a", {})]), *Chat().results([("a", text[:20])]), *dialogue(1)]
    valid(chat.turn(history), history)
    assert chat.compact() == "merged"
    assert text_of(valid(chat.context(), history)).count("</earlier_conversation>") == 1
    assert [entry.message for entry in chat.entries()] == history


def test_a_lone_surrogate_becomes_a_replacement_character(chat):
    assert chat.turn(user("a\ud83db")).messages == [user("a\ufffdb")]


def test_when_the_fixed_part_cannot_fit_messages_are_stored_and_no_model_is_called(start_daemon, llm):
    with Client(start_daemon(llm_url=llm.url, llm_model="m").socket) as client:
        chat = client.conversation("crowded")
        chat.configure(budget=1_000, overhead=300)
        chat.append(system("rule " * 400))
        chat.append(user("fact " * 400), pin=True)
        with pytest.raises(CannotFit, match="stored") as refusal:
            chat.turn(dialogue(50))
        details = refusal.value.details
        assert (details["budget"], details["overhead"], details["seq"]) == (1_000, 300, 102)
        assert 400 <= details["system"] <= 420 and 400 <= details["pins"] <= 420
        assert len(list(chat.entries())) == 102
        assert chat.compact() == "nothing"
        assert (chat.jobs(), llm.count) == ([], 0)


@pytest.mark.parametrize("remedy", ["budget", "overhead", "unpin", "rewind", "prompt"])
def test_making_room_ends_cannot_fit(chat, remedy):
    chat.configure(budget=1_000, overhead=300)
    history = [system("rule " * 400), *dialogue(2), user("fact " * 400)]
    chat.append(history)
    chat.pin(6)
    with pytest.raises(CannotFit):
        chat.context()
    {
        "budget": lambda: chat.configure(budget=2_000),
        "overhead": lambda: chat.configure(overhead=0),
        "unpin": lambda: chat.unpin(6),
        "rewind": lambda: chat.rewind(5),
        "prompt": lambda: chat.sync([system(), *history[1:]]),
    }[remedy]()
    assert "Question 0" in text_of(valid(chat.context()))


def test_a_smaller_default_budget_locks_no_conversation(start_daemon):
    daemon = start_daemon()
    with Client(daemon.socket) as client:
        chat = client.conversation("c")
        chat.configure(summary_tokens=4_000)
        chat.append(dialogue(100))
        daemon.restart(budget=1_000)
        assert valid(chat.context())[-1] == dialogue(100)[-1]
        assert chat.configure(summary_tokens=None).budget == 1_000


def test_items_that_follow_omitted_reasoning_lose_their_ids(chat):
    chat.configure(budget=200, auto=False)
    history = [user("Go."), *Responses().reply("Done.", thinking="x" * 4_000)]
    for message in history:
        context = chat.turn(message)
    assert not Validator(history).faults(context.messages, 200)
