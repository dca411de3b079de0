"""`rewind`, `fork`, `sync` and a caller's own summary."""

import pytest

from recentd.protocol import BadRequest, Conflict, NotFound, TooLarge
from tests.support.shapes import Anthropic, assistant, dialogue, system, text_of, user

HISTORY = [system(), *dialogue(10)]


@pytest.fixture
def summarised(chat):
    """21 messages, with a memo through 7 and another through 15."""
    chat.append(HISTORY[:12], key="early")
    chat.append(HISTORY[12:], key="late")
    chat.pin(3)
    chat.pin(14)
    chat.compact(summary="First memo.", covered=7)
    chat.compact(summary="Second memo.", covered=15)
    return chat


def stored(chat, **options):
    return [entry.message for entry in chat.entries(**options)]


def marked(message):
    return message | {"content": [{"type": "text", "text": message["content"], "cache_control": {"type": "ephemeral"}}]}


def test_rewind_brings_the_originals_back_and_reuses_the_earlier_memo(summarised):
    summarised.rewind(12)
    messages = summarised.context().messages
    assert "First memo." in messages[1]["content"]
    assert "Second memo." not in text_of(messages)
    assert messages[-4:] == HISTORY[8:12]
    assert stored(summarised) == HISTORY[:12]


def test_rewind_drops_later_memos_pins_and_keys(summarised):
    summarised.rewind(12)
    assert [memo.covered for memo in summarised.memos()] == [7]
    assert summarised.status().pins == [3]
    assert summarised.append(HISTORY[:12], key="early") == 12
    assert summarised.append(user("Something else."), key="late") == 13


@pytest.mark.parametrize("seq", [5, 1, 0])
def test_rewind_to_before_every_memo_gives_the_plain_history(summarised, seq):
    summarised.rewind(seq)
    assert summarised.context().messages == HISTORY[:seq]


def test_a_cleared_conversation_keeps_the_thinking_of_its_next_history(summarised):
    summarised.context()
    history = [user("Hello."), *Anthropic().reply("Hi.", thinking="Hm.", seal="seal"), user("Well?")]
    assert summarised.sync(history).messages == history


def test_rewind_past_the_end_changes_nothing(summarised):
    with pytest.raises(NotFound):
        summarised.rewind(22)
    assert stored(summarised) == HISTORY


def test_fork_does_what_rewind_does_to_a_copy(summarised, name):
    summarised.configure(budget=5_000)
    before = summarised.context().messages
    copy = summarised.fork(f"{name}-copy", seq=12)
    assert summarised.context().messages == before
    summarised.rewind(12)
    assert copy.context().messages == summarised.context().messages
    assert (copy.status().pins, copy.status().policy.budget) == ([3], 5_000)
    copy.append(assistant("Only here."))
    assert stored(summarised) == HISTORY[:12]


def test_fork_never_overwrites(summarised, client, name):
    other = client.conversation(f"{name}-taken")
    other.append(user("Mine."))
    with pytest.raises(Conflict):
        summarised.fork(other.name)
    assert stored(other) == [user("Mine.")]


def test_sync_with_the_same_list_stores_nothing(summarised):
    entries, context = list(summarised.entries()), summarised.context()
    assert summarised.sync(HISTORY).messages == context.messages
    assert summarised.sync([dict(reversed(message.items())) for message in HISTORY]).messages == context.messages
    assert (list(summarised.entries()), stored(summarised, displaced=True)) == (entries, [])


@pytest.mark.parametrize("kept", [20, 10, 1])
def test_sync_rewinds_to_an_edit_and_keeps_what_it_displaced(summarised, kept):
    summarised.sync(HISTORY)
    edited = [*HISTORY[:kept], HISTORY[kept] | {"content": "Other words."}]
    assert summarised.sync(edited).messages[-1] == edited[-1]
    assert stored(summarised) == edited
    assert stored(summarised, displaced=True) == HISTORY[kept:]
    assert all(memo.covered <= kept for memo in summarised.memos())


def test_sync_keeps_real_repeats(chat):
    history = []
    for _ in range(3):
        history += [user("Again."), assistant("Yes.")]
        assert chat.sync(history).messages == history


def test_sync_replaces_a_changed_system_prompt_in_place_and_keeps_the_memo(summarised):
    for minute in range(2):
        history = [system(f"It is 10:0{minute}."), *HISTORY[1:]]
        messages = summarised.sync(history).messages
        assert messages[0] == history[0]
        assert "Second memo." in messages[1]["content"]
        assert stored(summarised) == history
    assert stored(summarised, displaced=True) == [HISTORY[0], system("It is 10:00.")]


def test_a_changed_system_prompt_costs_the_reply_before_it_its_thinking(chat):
    chat.sync([system("It is 10:00."), user("Hello.")])
    reply = Anthropic().reply("Hi.", thinking="Hm.", seal="seal")
    assert "seal" not in text_of(chat.sync([system("It is 10:01."), user("Hello."), *reply, user("Well?")]).messages)


def test_a_moved_cache_control_is_no_edit(summarised):
    history = list(HISTORY)
    for n in range(3):
        history += [user(f"More {n}?")]
        context = summarised.sync([*history[:-1], marked(history[-1])])
        assert context.messages[-1] == marked(history[-1])
        assert text_of(context.messages).count("cache_control") == 1
        history += Anthropic().reply("Yes.", thinking="Hm.", seal=f"seal {n}")
    assert text_of(context.messages).count("signature") == 2
    assert stored(summarised, displaced=True) == []


def test_sync_refuses_a_context_in_place_of_the_history(summarised):
    with pytest.raises(BadRequest, match="whole history"):
        summarised.sync(summarised.context().messages)
    assert stored(summarised) == HISTORY


def test_a_bad_message_in_sync_rewinds_nothing(summarised):
    with pytest.raises(BadRequest, match=r"messages\[6\]"):
        summarised.sync([*HISTORY[:5], user("Edited."), {"role": "nobody"}])
    assert stored(summarised) == HISTORY


def test_skip_leaves_out_what_the_cursor_vouches_for(wire, chat, name):
    cursor = wire.ask(op="sync", conversation=name, messages=HISTORY)["result"]["cursor"]
    changed = [system("New words."), user("More.")]
    assert wire.ask(op="sync", conversation=name, messages=changed, skip=[2, 21], cursor=cursor)["result"]["seq"] == 22
    assert stored(chat) == [changed[0], *HISTORY[1:], changed[1]]


@pytest.mark.parametrize("cause", ["rewritten", "recreated", "no cursor", "past the end", "edited before"])
def test_skip_is_stale_when_nothing_vouches_for_it(wire, chat, name, cause):
    cursor = wire.ask(op="sync", conversation=name, messages=HISTORY)["result"]["cursor"]
    if cause in ("rewritten", "recreated"):
        chat.rewind(0) if cause == "rewritten" else chat.delete()
        chat.append(HISTORY)
    request = {"messages": [user("More.")], "skip": [1, 21], "cursor": cursor} | {
        "no cursor": {"cursor": None},
        "past the end": {"skip": [1, 22]},
        "edited before": {"messages": [system(), user("Edited.")], "skip": [3, 21]},
    }.get(cause, {})
    assert wire.ask(op="sync", conversation=name, **request)["error"]["code"] == "stale"
    assert stored(chat) == HISTORY


def test_an_own_summary_is_taken_at_once_with_no_job(chat):
    chat.append(HISTORY)
    assert chat.compact(summary="My own words.") == "merged"
    _, opening, *rest = chat.context().messages
    assert "My own words." in opening["content"]
    assert (rest, chat.jobs()) == (HISTORY[-1:], [])


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"summary": " "}, BadRequest),
        ({"summary": "word " * 20_000}, TooLarge),
        ({"summary": "x", "covered": 22}, NotFound),
        ({"covered": 3}, BadRequest),
    ],
    ids=["blank", "too long", "past the end", "no summary"],
)
def test_a_bad_own_summary_changes_nothing(chat, fields, error):
    chat.append(HISTORY)
    with pytest.raises(error):
        chat.compact(**fields)
    assert chat.context().messages == HISTORY
