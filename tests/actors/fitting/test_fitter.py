"""Which conversation a request continues, and what is sent in its place. The real actors, on the virtual clock."""

import json
import random
from functools import partial

import pytest
import trio
from msgspec import Raw

from recentd.protocol import requests
from recentd.protocol.errors import BadRequest, RecentdError
from recentd.protocol.gateway import Caller, History
from recentd.scripts.testing.validator import Validator
from tests.simulation.fakes import MARK
from tests.simulation.rig import simulate, simulated, unpacked
from tests.support.shapes import Anthropic, assistant, system, text_of, user

BUDGET = 1_000


def history_of(messages, fixed=(), **fields):
    raw = [[Raw(json.dumps(value).encode()) for value in values] for values in (fixed, messages)]
    return History(model="m", fixed=raw[0], messages=raw[1], **fields)


async def fit(rig, messages, *, key=b"key", fixed=(), budget=BUDGET, **headers):
    """The result, and the messages that the provider gets."""
    caller = Caller(credential=key, budget=budget, **headers)
    fitted = await rig.actors.router.fitter.fit(caller, history_of(messages, fixed))
    assert fitted.sent <= budget
    return fitted, messages if fitted.messages is None else [json.loads(bytes(raw)) for raw in fitted.messages]


async def talk(rig, turns, messages=None, family="ann", **options):
    """Returns the history, which ends with a user's message, and the name that it is stored under."""
    messages = list(messages or [user(rig.text(family, 40))])
    for _ in range(turns):
        messages += [assistant(rig.text(family, 40)), user(rig.text(family, 40))]
        fitted, _ = await fit(rig, messages, **options)
        await trio.sleep(2)
    return messages, fitted.conversation


async def names(rig):
    return (await rig.actors.router.ask(requests.List(), 0)).names


async def kept(rig, name):
    displaced = await rig.ask("history", name, displaced=True)
    return await rig.history(name) + unpacked(entry.message for entry in displaced.entries)


@simulated()
async def test_a_history_that_fits_goes_on_as_it_is_and_a_long_one_is_summarised_across_a_restart(rig):
    messages, name = await talk(rig, 2, [system(), user("Hello.")])
    fitted, _ = await fit(rig, messages)
    assert (fitted.messages, fitted.sent) == (None, fitted.received)
    await rig.restart(abrupt=True)
    messages, later_name = await talk(rig, 20, messages)
    fitted, sent = await fit(rig, messages)
    assert (later_name, await names(rig), await rig.history(name)) == (name, [name], messages[1:])
    assert (sent[0], sent[-1]) == (messages[0], messages[-1]) and "Memo number" in text_of(sent)
    assert not Validator(messages).faults(sent, BUDGET) and fitted.received > 2 * BUDGET


@simulated()
async def test_a_title_or_a_first_message_is_stored_only_if_it_is_named_or_too_long(rig):
    assert (await fit(rig, [system("Write a title."), user("Hello.")], session="s"))[0].conversation is None
    assert await names(rig) == []
    assert (await fit(rig, [user("word " * 5_000)]))[0].conversation
    assert (await fit(rig, [user("Hello.")], conversation="chat", key=None))[0].conversation == "gw/local/chat"


@pytest.mark.parametrize("other", [{"key": b"other"}, {"key": None}, {"owner": "bo"}])
@simulated()
async def test_the_same_name_and_words_under_another_key_or_owner_are_another_conversation(rig, other):
    messages, name = await talk(rig, 1, conversation="chat")
    assert (await fit(rig, messages, conversation="chat", **other))[0].conversation != name
    assert (await fit(rig, messages[:1], conversation="chat", **other))[0].conversation != name
    assert await kept(rig, name) == messages


@pytest.mark.parametrize("headers", [{}, {"session": "s"}, {"conversation": "chat"}])
@simulated()
async def test_side_requests_and_an_edit_far_back_leave_the_conversation_whole(rig, headers):
    messages, name = await talk(rig, 20, **headers)
    memos = (await rig.ask("memos", name)).memos
    await fit(rig, [system("Write a title."), user("A title, please.")], **headers)
    await talk(rig, 2, family="sub", **headers)
    await fit(rig, [*messages, assistant("Yes."), user("Summarise all of this.")], **headers)

    edited = [*messages[:30], user("No, the other one.")]
    fitted, sent = await fit(rig, edited, **headers)
    assert await rig.history(fitted.conversation) == edited and messages[31]["content"] not in text_of(sent)
    shared = [memo for memo in memos if memo.covered <= 30]
    assert shared and (await rig.ask("memos", fitted.conversation)).memos[: len(shared)] == shared

    messages += [assistant("Yes."), user("Go on.")]
    assert (await fit(rig, messages, **headers))[0].conversation == name
    assert await rig.history(name) == messages and (await rig.ask("memos", name)).memos[: len(memos)] == memos


@simulated()
async def test_a_repeat_stores_nothing_and_a_new_last_message_displaces_the_old(rig):
    messages, name = await talk(rig, 3)
    for request in (messages, [*messages[:-1], user("I meant this.")]):
        assert (await fit(rig, request))[0].conversation == name
    assert await kept(rig, name) == [*request, messages[-1]]


@simulated()
async def test_a_reminder_that_moves_every_turn_makes_no_branch_and_costs_no_summary(rig):
    rig.model.latency = lambda: 3
    messages = [user("Hello.")]
    for _ in range(40):
        messages += [assistant(rig.text("ann", 40)), user(rig.text("ann", 40))]
        fitted, sent = await fit(rig, [*messages, system("Be brief.")])
        await trio.sleep(2)
    assert await names(rig) == [fitted.conversation] and text_of(sent).count("Be brief.") == 1
    assert {outcome for _, outcome in await rig.outcomes(fitted.conversation)} - {"running"} == {"merged"}


@simulated()
async def test_a_nonce_in_the_system_prompt_and_moving_cache_marks_keep_the_thinking(rig):
    messages, _ = await talk(rig, 20, budget=2_000)
    await rig.ask("compact", (await names(rig))[0])
    for turn in range(3):
        marked = user([{"type": "text", "text": messages[-1]["content"], "cache_control": {"type": "ephemeral"}}])
        _, sent = await fit(rig, [*messages[:-1], marked], fixed=[f"nonce {'x ' * turn}"], budget=2_000)
        assert sent[-1] == marked and text_of(sent).count("cache_control") == 1
        assert text_of(sent).count("seal") == turn
        messages += [*Anthropic().reply("Yes.", thinking="Hm.", seal="seal"), user(f"Then {turn}?")]
    assert len(await names(rig)) == 1


@simulated()
async def test_tools_count_usage_calibrates_and_too_long_shrinks(rig):
    fitter, tools = rig.actors.router.fitter, [{"name": "look", "description": "word " * 300}]
    messages, _ = await talk(rig, 20, fixed=tools)
    fitted, sent = await fit(rig, messages, fixed=tools)
    assert not Validator().faults(sent, BUDGET - 300)
    fitter.note_usage(fitted, fitted.sent + 30)
    assert (await fit(rig, messages, fixed=tools, budget=BUDGET + 30))[0].sent == fitted.sent + 30
    fitter.note_too_long(Caller(credential=b"key", budget=BUDGET), history_of(messages), fitted)
    assert (await fit(rig, messages, fixed=tools))[0].sent <= 0.7 * fitted.sent


@simulated()
async def test_a_redacted_text_does_not_come_back_with_the_clients_history(rig):
    messages, name = await talk(rig, 1, [user("I live at 9 Elm Row.")])
    assert (await rig.ask("redact", name, text="9 Elm Row")).count == 1
    for request in (
        [*messages, assistant("9 Elm Row, then."), user("Yes.")],
        [*messages[:1], assistant("Where?"), user("9 Elm Row")],
    ):
        fitted, sent = await fit(rig, request)
        assert len(sent) == len(request) and "Elm" not in text_of([sent, await kept(rig, fitted.conversation)])


@pytest.mark.parametrize("messages", [[], [system()], ["text"], [user("x") | {"n": 2**70}], [{"role": "alien"}]])
@simulated()
async def test_what_cannot_be_stored_is_an_error(rig, messages):
    with pytest.raises(BadRequest):
        await fit(rig, messages, conversation="chat")
    assert await names(rig) == []


@pytest.mark.parametrize("seed", range(12))
def test_no_caller_gets_anothers_text_and_no_history_is_destroyed(seed):
    """Twins with one opening talk at once, edit, regenerate and send side requests, while the daemon restarts."""
    chance, stored = random.Random(seed), []
    opening = [user("Hi."), assistant("Hello."), user("Help me."), assistant("Gladly.")]

    async def client(rig, family, headers):
        messages = list(opening)
        for _ in range(15):
            if chance.random() < 0.2:
                del messages[chance.randrange(2, len(messages) + 1, 2) :]
            messages += [user(rig.text(family, chance.choice([5, 80])))]
            tail = chance.choice([[], [], [system(rig.text(family, 3))], [assistant("So."), user(rig.text(family, 3))]])
            try:
                fitted, sent = await fit(rig, messages + tail, **headers)
            except RecentdError:
                fitted = None
            if fitted:
                shown = MARK.findall(text_of(sent)) + MARK.findall(" ".join(rig.model.summarised(text_of(sent))))
                assert set(shown) == {family} and not Validator().faults(sent, BUDGET)
                stored.append((fitted.conversation, messages + tail))
            messages += [assistant(rig.text(family, 40))]
            await trio.sleep(chance.choice([0, 0, 1]))

    async def scenario(rig):
        headers = [{"key": key} | extra for key in (b"a", b"b") for extra in ({}, {"conversation": "chat"})]
        for phase in "xy":
            async with trio.open_nursery() as nursery:
                for family in ("ann", "bo", "cy", "di"):
                    nursery.start_soon(partial(client, rig, family + phase, chance.choice(headers)))
            await rig.restart(abrupt=chance.random() < 0.5)
        held = {name: await kept(rig, name) for name in await names(rig)}
        assert len(stored) > 110
        for name, messages in stored:
            assert all(message in held[name] for message in messages)

    simulate(scenario, seed)


@simulated()
async def test_half_an_emoji_does_not_stop_the_fitting(rig):
    messages, name = await talk(rig, 20, [user("Cut \ud83d")])
    assert (await rig.history(name))[0] == user("Cut \ufffd") and (await fit(rig, messages))[0].messages


@simulated()
async def test_a_ceiling_expires_and_never_leaves_a_larger_prompt_without_room(rig):
    messages, _ = await talk(rig, 3)
    fitted, _ = await fit(rig, messages)
    rig.actors.router.fitter.note_too_long(Caller(credential=b"key", budget=BUDGET), history_of([]), fitted)
    assert (await fit(rig, messages, session="a"))[0].sent < fitted.sent
    assert (await fit(rig, messages, session="b", fixed=["word " * 500]))[0].messages is None
    await rig.skip(3_600)
    assert (await fit(rig, messages, session="c"))[0].messages is None


@simulated()
async def test_a_request_that_asked_for_too_long_a_reply_does_not_shrink_the_others(rig):
    messages, _ = await talk(rig, 3)
    fitted, _ = await fit(rig, [user("Hi.")])
    greedy = history_of([], output_limit=1_000_000)
    rig.actors.router.fitter.note_too_long(Caller(credential=b"key", budget=BUDGET), greedy, fitted)
    assert (await fit(rig, messages))[0].messages is None


@pytest.mark.parametrize("further", [0, 1])
@simulated()
async def test_a_caller_that_waits_for_a_summary_does_not_get_what_its_twin_sent_meanwhile(rig, further):
    rig.model.latency = lambda: 5
    shared = [*rig.messages("both", 40), user("Ready?"), assistant("Yes.")]
    contexts = {}

    async def ask(who, messages):
        contexts[who] = (await fit(rig, messages))[1]

    async with trio.open_nursery() as nursery:
        ann = [*shared, user("I am Ann.")]
        nursery.start_soon(ask, "ann", ann)
        await rig.until(lambda: rig.model.in_flight)
        assert not contexts
        bo = [*ann, assistant("Who else?")] if further else shared
        nursery.start_soon(ask, "bo", [*bo, user("I am Bo.")])
    assert (contexts["ann"][-1], contexts["bo"][-1]) == (user("I am Ann."), user("I am Bo."))


@pytest.mark.parametrize("headers", [{}, {"conversation": "chat"}])
@pytest.mark.parametrize("chosen", [0, 1])
@simulated()
async def test_redact_reaches_the_branches_but_not_a_stranger_with_the_same_opening(rig, headers, chosen):
    opening = [user("Hi."), assistant("Hello.")]
    trunk, _ = await talk(rig, 3, [*opening, user("I am Anna Lee.")], **headers)
    branch, _ = await talk(rig, 1, trunk[:5], **headers)
    stranger, strangers_name = await talk(rig, 1, [*opening, user("Who is Anna Lee?")])
    mine = [(await fit(rig, messages, **headers))[0].conversation for messages in (trunk, branch)]
    redacted = await rig.actors.router.ask(requests.Redact(conversation=mine[chosen], text="Anna Lee"), 0)
    assert redacted.count == len(set(mine)) == 2
    for name, messages in zip(mine, (trunk, branch), strict=True):
        assert "Anna" not in text_of([(await fit(rig, messages, **headers))[1], await kept(rig, name)])
    assert await kept(rig, strangers_name) == stranger


@simulated()
async def test_an_owners_recall_does_not_bring_a_redacted_text_back(rig):
    await talk(rig, 1, [user("My parrot lives at 9 Elm Row.")], owner="ann")
    await talk(rig, 1, [user("Hi."), assistant("Yes?"), user("Note 9 Elm Row.")], owner="ann", conversation="chat")
    name = next(name for name in await names(rig) if name.endswith("chat"))
    await rig.ask("redact", name, text="9 Elm Row")
    _, sent = await fit(rig, [user("Where does my parrot live?")], owner="ann", conversation="chat")
    assert "My parrot lives at [redacted]." in text_of(sent)
