"""Gemini, Bedrock, Vercel and Ollama conversations come back as they came, and their own SDKs accept the contexts."""

import functools

import botocore.session
import ollama
import pytest
from botocore.validate import validate_parameters
from google.genai.types import Content

from recentd.actors.conversation import memos
from recentd.protocol.messages import read
from recentd.protocol.messages.shape import INTERRUPTED, ORPHAN_HEADING
from recentd.scripts.testing.validator import Validator
from tests.support.inline_conversation import Bench, finish
from tests.support.shapes import OTHER_SHAPES, Bedrock, Gemini, Ollama, text_of

every_shape = pytest.mark.parametrize("shape", [shape() for shape in OTHER_SHAPES], ids=lambda s: type(s).__name__)


@functools.cache
def converse():
    return botocore.session.Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def accepted(shape, bench, history, **fields):
    context = bench.context(**fields)
    assert not Validator(history).faults(context.messages, context.budget)
    if isinstance(shape, Bedrock):
        validate_parameters({"modelId": "any", "messages": context.messages}, converse())
    for message in context.messages:
        if isinstance(shape, Gemini):
            Content.model_validate(message)
        elif isinstance(shape, Ollama):
            images = [ollama.Image(value=image) for image in message.get("images", ())] or None
            assert ollama.Message(**message | {"images": images}).model_dump(exclude_none=True) == message
    return context.messages


def rounds(shape, count, words):
    history = [shape.user("Find the invoice.", image=True)]
    for n in range(count):
        history += shape.reply(None, [(f"a{n}", {"page": n}), (f"b{n}", {})], "Let me see.", "seal")
        history += shape.results([(f"a{n}", f"Page {n}." + " text" * words), (f"b{n}", "Nothing.")])
    return history


@every_shape
def test_a_conversation_that_fits_is_returned_as_it_came(bench_store, shape):
    bench, history = Bench(bench_store), rounds(shape, 3, 10)
    bench.append(history)
    assert accepted(shape, bench, history) == history


@every_shape
@pytest.mark.parametrize("budget", [400, 1_500, 40_000])
def test_the_opening_has_the_shape_and_pairs_stay_together(bench_store, shape, budget):
    bench, history = Bench(bench_store, budget=budget), rounds(shape, 30, budget // 20)
    bench.append(history)
    bench.memo_arrives(len(history) // 30 * 10 + 1, "They looked.")
    messages = accepted(shape, bench, history, query="invoice")
    assert "Find the invoice." in read(messages[0]).text
    assert "Page 29." in text_of(messages)
    assert INTERRUPTED not in text_of(messages)
    assert ORPHAN_HEADING not in text_of(messages)


@every_shape
def test_large_results_are_masked_and_the_newest_is_clipped(bench_store, shape):
    bench, history = Bench(bench_store, budget=20_000), rounds(shape, 6, 3_500)
    for message in history:
        bench.append([message])
    assert "has this result]" in text_of(accepted(shape, bench, history))
    more = [*shape.reply(None, [("c", {})]), *shape.results([("c", "Start" + " text" * 30_000 + " end")])]
    bench.append(more)
    [result] = read(accepted(shape, bench, history + more)[-1]).results
    assert (result.text[:5], result.text[-3:]) == ("Start", "end")


@every_shape
def test_broken_pairs_are_repaired(bench_store, shape):
    history = [shape.user("Go."), *shape.reply(None, [("a", {}), ("b", {})]), *shape.results([("a", "One.")])]
    history += [shape.user("Stop."), *shape.reply("Stopped."), *shape.results([("b", "Late.")])]
    bench = Bench(bench_store)
    bench.append(history)
    readings = [read(message) for message in accepted(shape, bench, history)]
    assert [result.text for reading in readings for result in reading.results] == ["One.", INTERRUPTED]
    assert readings[-1].text == f"{ORPHAN_HEADING}\nLate.\n"


def test_an_opening_older_than_the_first_message_takes_its_shape(bench_store):
    bench = Bench(bench_store)
    finish(memos.take_summary(bench.state, "They met before.", 0))
    bench.append([Gemini().user("Hello again.")])
    assert [message["role"] for message in accepted(Gemini(), bench, [])] == ["user", "model", "user"]


def test_a_result_without_an_id_pairs_by_name(bench_store):
    calls = [{"function_call": {"id": name, "name": name, "args": {}}} for name in "ab"]
    history = [Gemini().user("Go."), {"role": "model", "parts": calls}]
    history += [{"role": "user", "parts": [{"function_response": {"name": "b", "response": {"n": 1}}}]}]
    bench = Bench(bench_store)
    bench.append([*history, *Gemini().reply("Done.")])
    stand_in = {"function_response": {"id": "a", "name": "a", "response": {"error": INTERRUPTED}}}
    assert bench.context().messages[2]["parts"] == [*history[2]["parts"], stand_in]
