"""Seeing and correcting what is kept: past contexts, the system prompt, the guard, memos, redaction and savings."""

import json
import random

import pytest
import trio

from recentd.protocol.errors import BadRequest, Conflict, NotFound
from recentd.scripts.testing.validator import Validator
from recentd.storage.search.batches import UNINDEXED_NEWEST
from recentd.storage.search.corpus import Corpus
from recentd.storage.sql.schema import owner_column
from tests.simulation.rig import simulate, simulated, unpacked
from tests.support.shapes import SHAPES, Responses, assistant, system, text_of, user

SECRET = 'Zoë "Q" 4471-9'


async def shown(rig, name="ann", **fields):
    return unpacked((await rig.ask("context", name, **fields)).messages)


async def talk(rig, turns):
    said = []
    for _ in range(turns):
        said += await rig.say("ann", 2)
        await trio.sleep(2)
    return said


@pytest.mark.parametrize("seed", range(9))
def test_at_gives_each_context_as_it_was_first_served(seed):
    chance, shape = random.Random(seed), SHAPES[seed % len(SHAPES)]()

    async def scenario(rig):
        served = {}
        await rig.ask("append", "ann", messages=[system(), shape.user("Go.")])
        for n in range(50):
            turn = shape.reply(None, [(f"c{n}", {})], thinking="Hm.", seal="seal")
            turn += shape.results([(f"c{n}", rig.text("ann", chance.choice([5, 150, 2_000])))])
            turn += [shape.user(rig.text("ann", 20))] * (chance.random() < 0.3)
            context = await rig.ask("turn", "ann", messages=turn, wait=chance.choice([0, 10]))
            served[context.seq] = unpacked(context.messages)
            await trio.sleep(chance.choice([0, 2]))
            match chance.randrange(14):
                case 0:
                    await rig.ask("compact", "ann")
                case 1:
                    await rig.ask("system", "ann", messages=[system(f"Rule {n}.")] * chance.randrange(3))
                case 2:
                    await rig.ask("configure", "ann", policy={"budget": chance.choice([700, 1_000, 3_000])})
                case 3:
                    await rig.restart()
                case 4:
                    keep = chance.choice(list(served)[-4:])
                    await rig.ask("rewind", "ann", seq=keep)
                    served = {seq: messages for seq, messages in served.items() if seq <= keep}
        for seq, messages in served.items():
            assert await shown(rig, at=seq) == messages

    simulate(scenario, seed)


@simulated()
async def test_at_says_where_messages_stood_and_names_the_recalled(rig):
    await rig.ask("append", "ann", messages=[user("Hello."), assistant("My parrot is Biscuit."), user("Good.")])
    await rig.ask("append", "ann", messages=[assistant("Yes.")])
    await talk(rig, 20)
    asked = await rig.ask("turn", "ann", messages=[user("The parrot?")], query="parrot")
    status = await rig.ask("status", "ann")
    await talk(rig, 20)
    then = await rig.ask("context", "ann", at=asked.seq)
    assert then.recalled == asked.recalled
    assert status.start <= min(then.standing.start, then.standing.covered + 1)


@simulated()
async def test_at_leaves_out_the_rounds_that_gave_way_to_recall(rig):
    await rig.ask("append", "ann", messages=[user(f"My parrot has {n} toys. " * 5) for n in range(30)])
    gave_way = 0
    for _ in range(12):
        await talk(rig, 1)
        asked = await rig.ask("turn", "ann", messages=[user("The parrot?")], query="parrot toys")
        then = await rig.ask("context", "ann", at=asked.seq)
        assert unpacked(then.messages)[:-1] == unpacked(asked.messages)[:-1]
        assert all(source.seq < then.standing.start for source in then.recalled)
        gave_way += then.standing.start > (await rig.ask("status", "ann")).start
    assert gave_way


@simulated()
async def test_at_refuses_a_seq_at_which_there_was_no_context(rig):
    await rig.say("ann", 60)
    for seq in (0, 40, 61):
        with pytest.raises(NotFound):
            await rig.ask("context", "ann", at=seq)


@pytest.mark.parametrize("before", [0, 1, 2])
@pytest.mark.parametrize("after", [0, 1, 2])
@simulated()
async def test_system_replaces_the_prompt_and_keeps_the_memo_and_the_seqs(rig, before, after):
    await rig.ask("system", "ann", messages=[system("Returns take 30 days.")] * before)
    said = await talk(rig, 20)
    old, prompt = await shown(rig), [system(f"Returns take {n} days.") for n in range(after)]
    await rig.ask("system", "ann", messages=prompt)
    await rig.restart(abrupt=True)
    assert await shown(rig) == prompt + old[before:] and "Memo number" in text_of(old)
    assert (await rig.history("ann"))[before:] == said

    own = [system("Mine.")] * before
    assert unpacked((await rig.ask("sync", "ann", messages=own + said)).messages) == own + old[before:]


@simulated()
async def test_system_takes_only_system_messages(rig):
    with pytest.raises(BadRequest, match=r"messages\[1\]"):
        await rig.ask("system", "ann", messages=[system(), user("Hi.")])


@simulated()
async def test_the_guard_refuses_a_double_submit_but_not_a_retry(rig):
    first = [user("Buy it.")]
    for _ in range(2):
        assert (await rig.ask("turn", "ann", messages=first, last=0, key="one")).seq == 1
    for name, last in ("ann", 0), ("ann", 2), ("nobody", 1):
        with pytest.raises(Conflict, match="last message is now"):
            await rig.ask("append", name, messages=first, last=last, key="two")
    assert (await rig.ask("append", "ann", messages=first, last=1)).seq == 2


@pytest.mark.parametrize("summary", ["It was Friday.", None])
@simulated(llm_input_tokens=1_000)
async def test_a_wrong_memo_is_redone_and_the_window_stays(rig, summary):
    said = await talk(rig, 60)
    await rig.ask("configure", "ann", policy={"auto": False})
    await rig.ask("compact", "ann", summary="It was Monday.")
    await talk(rig, 2)
    before = await rig.ask("status", "ann")
    assert (await rig.ask("compact", "ann", summary=summary, redo=True)).outcome == "merged"
    after, context = await rig.ask("status", "ann"), text_of(await shown(rig))
    assert (after.start, after.covered) == (before.start, before.covered)
    assert after.memo in context and "Monday" not in context
    if summary is None:
        assert rig.model.summarised(after.memo) == {each["content"].split()[0] for each in said[: after.covered]}
        job = (await rig.ask("jobs", "ann")).jobs[0]
        assert job.requests > job.attempts >= 1


@pytest.mark.parametrize("shape", SHAPES)
@simulated()
async def test_redact_reaches_every_form_of_the_text_and_nothing_brings_it_back(rig, shape):
    shape = shape()
    thought = "Hm." if isinstance(shape, Responses) else f"{SECRET}?"  # encrypted reasoning cannot be read
    history = [system(f"Serve {SECRET}."), shape.user(f"I am {SECRET}.")]
    history += shape.reply(f"So, {SECRET}.", [("c1", {"who": SECRET})], thinking=thought, seal="seal")
    history += shape.results([("c1", json.dumps({"who": [SECRET]}))])
    await rig.ask("sync", "ann", messages=[*history, shape.user(f"Or {SECRET}?")])
    history += [shape.user("Thanks.")]
    await rig.ask("sync", "ann", messages=history)
    await rig.ask("compact", "ann", summary=f"It is {SECRET}.")
    rig.model.latency = lambda: 5
    rig.model.memo_of = lambda known: f"About {SECRET}."
    for _ in range(7):
        history += [*shape.reply(rig.text("ann", 40)), shape.user(rig.text("ann", 40))]
    await rig.ask("sync", "ann", messages=history, wait=0)
    await rig.until(lambda: rig.model.in_flight)
    assert (await rig.ask("search", "ann", query="4471")).hits

    assert (await rig.ask("redact", "ann", text=SECRET)).count >= 6
    del rig.model.memo_of
    await trio.sleep(30)
    await rig.restart()
    history += [*shape.reply(f"Bye, {SECRET}.")]
    context = unpacked((await rig.ask("sync", "ann", messages=history)).messages)

    stored = await rig.history("ann")
    displaced = unpacked(entry.message for entry in (await rig.ask("history", "ann", displaced=True)).entries)
    memos = [memo.text for memo in (await rig.ask("memos", "ann")).memos]
    past = [await shown(rig, at=seq) for seq in (len(history) - 15, len(history) - 1)]
    assert "4471" not in text_of([context, stored, displaced, memos, past, (await rig.ask("status", "ann")).ledger])
    assert (len(stored), len(displaced), memos[0]) == (len(history), 1, "It is [redacted].")
    assert not (await rig.ask("search", "ann", query="4471")).hits and not Validator(stored).faults(context)


@simulated()
async def test_redact_leaves_no_piece_of_a_text_that_a_clip_has_cut(rig):
    text = " ".join(f"w{n}x" for n in range(800))
    await rig.ask("turn", "ann", messages=[user("Hi."), assistant("Well?"), user(f"See {text} there.")])
    await talk(rig, 10)
    assert "w1x" in text_of(await shown(rig, at=3))
    await rig.ask("redact", "ann", text=text)
    contexts = text_of([await shown(rig), await shown(rig, at=3)])
    assert not any(word in contexts for word in text.split())


@simulated()
async def test_redact_keeps_arguments_json_and_roles_whole(rig):
    call = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": '{"card": 5500123, "user": 1}'}}
    await rig.ask("append", "ann", messages=[user("A user."), assistant(None) | {"tool_calls": [call]}])
    assert [(await rig.ask("redact", "ann", text=text)).count for text in ("5500123", "user", "user")] == [1, 2, 0]
    asked, called = await rig.history("ann")
    arguments = json.loads(called["tool_calls"][0]["function"]["arguments"])
    assert (asked, arguments) == (user("A [redacted]."), {"card": "[redacted]", "[redacted]": 1})
    for text in ("", " a ", "act"):
        with pytest.raises(BadRequest):
            await rig.ask("redact", "ann", text=text)


@simulated()
async def test_savings_count_each_context_once_and_the_summaries(rig):
    contexts = []
    for _ in range(30):
        contexts.append(await rig.ask("turn", "ann", messages=rig.messages("ann", 2)))
        await shown(rig)
        await trio.sleep(2)
    await rig.say("ann", 1, words=0)
    daemon = rig.status().savings
    await rig.restart()
    savings = (await rig.ask("status", "ann")).gauge.savings
    assert savings == daemon
    assert (savings.requests, savings.sent) == (30, sum(context.tokens for context in contexts))
    wholes = [context.whole_tokens for context in contexts]
    assert savings.whole == sum(wholes)
    assert savings.whole_bill == pytest.approx(1.25 * wholes[-1] + 0.1 * sum(wholes[:-1]), abs=15)
    assert savings.bill > 1.25 * contexts[-1].tokens + 0.1 * savings.sent

    await rig.ask("rewind", "ann", seq=20)
    await rig.ask("fork", "ann", to="bo")
    assert [(await rig.ask("context", name)).whole_tokens for name in ("ann", "bo")] == [wholes[9]] * 2


@pytest.mark.parametrize("op", ["append", "sync"])
@pytest.mark.parametrize("hosted", [False, True])
@simulated()
async def test_a_report_calibrates_unless_it_sums_a_server_tools_passes(rig, op, hosted):
    question = user(rig.text("ann", 100))
    tokens = (await rig.ask("turn", "ann", messages=[question])).tokens
    search = [
        {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "trains"}},
        {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
    ]
    reply = assistant([*search * hosted, {"type": "text", "text": "At nine."}])
    await rig.ask(op, "ann", messages=[question] * (op == "sync") + [reply], input_tokens=3 * tokens)
    assert ((await rig.ask("context", "ann")).tokens > 3 * tokens) is not hosted


@simulated()
async def test_a_conversation_that_is_given_an_owner_joins_that_index_in_the_background(rig):
    await rig.say("ann", 400)
    await trio.sleep(300)
    await rig.ask("configure", "ann", policy={"owner": "zoe"})
    await trio.sleep(300)
    corpus = Corpus.of_owner(rig.disk.real, owner_column("zoe"), ())
    assert sum(map(len, corpus.unindexed())) <= UNINDEXED_NEWEST < corpus.members[0].last


@simulated()
async def test_a_past_recall_forgets_a_conversation_that_is_deleted(rig):
    for name in ("ann", "gone", "kept"):
        await rig.ask("configure", name, policy={"owner": "ann"})
        await rig.ask("append", name, messages=[user(f"My parrot is {name}."), assistant("Yes.")])
    asked = await rig.ask("turn", "ann", messages=[user("The parrot?")], query="parrot")
    assert {source.conversation for source in asked.recalled} == {"gone", "kept"}
    await rig.ask("delete", "gone")
    await rig.ask("append", "gone", messages=[user("Someone else.")])
    then = await rig.ask("context", "ann", at=asked.seq)
    assert then.recalled == [source for source in asked.recalled if source.conversation == "kept"]


@pytest.mark.parametrize("fields", [{"hashes": ["x"]}, {"hashes": [f"ffff.5.{'0' * 32}.{'0' * 32}"]}, {}])
@simulated()
async def test_redact_refuses_what_is_neither_a_text_nor_a_hash(rig, fields):
    await rig.say("ann", 1)
    with pytest.raises(BadRequest):
        await rig.ask("redact", "ann", **fields)
