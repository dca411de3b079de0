"""Inputs far beyond ordinary use, but below the limits. Each is large enough that quadratic work would never end."""

import pytest

from recentd.protocol import Client, limits
from recentd.protocol.limits import MIB
from recentd.scripts.testing.process import DaemonProcess
from recentd.scripts.testing.validator import Validator
from tests.support.shapes import SHAPES, assistant, dialogue, text_of, user


@pytest.fixture
def chat(name):
    """On a daemon of its own, which is killed: indexing all this would burden the tests that follow."""
    with DaemonProcess() as daemon, Client(daemon.socket, timeout=120) as client:
        yield client.conversation(name)
        daemon.kill()


def test_rounds_of_five_thousand_parallel_calls(chat):
    chat.configure(auto=False, budget=300_000)
    ids = [f"c{n}" for n in range(5_000)]
    for shape in (shape() for shape in SHAPES):
        calls, results = shape.reply(None, [(id, {}) for id in ids]), shape.results([(id, "ok") for id in ids[:0:-1]])
        chat.rewind(0)
        messages = chat.turn(user("Go."), calls, results, assistant("Done.")).messages
        assert text_of(messages).count('"ok"') == 4_999
        assert text_of(messages).count("interrupted") == 1


def test_a_hundred_thousand_messages_in_one_append(chat):
    chat.configure(auto=False)
    history = dialogue(50_000, words=0)
    context = chat.turn(history)
    assert not Validator().faults(context.messages, context.budget)
    assert (context.seq, context.messages[-1]) == (100_000, history[-1])
    page = chat.history(limit=limits.MAX_PAGE_ITEMS)
    assert (len(page.entries), page.more) == (limits.MAX_PAGE_ITEMS, True)


def test_ten_megabytes_of_one_character_and_a_message_of_many_parts(chat):
    chat.configure(auto=False)
    for message in (
        user("a" * 10_000_000),
        user([{"type": "novel", "n": 1}, {"type": "text", "text": "a", "n": 1}] * 30_000),
    ):
        context = chat.turn(assistant("Well?"), message)
        assert context.tokens <= context.budget
        assert "clipped" in text_of(context.messages[-1])


def test_a_window_of_images_steps_before_anthropics_request_limit(chat):
    chat.configure(auto=False)
    picture = user([{"type": "image_url", "image_url": {"url": "A" * 8 * MIB}}])
    for count in (1, 2, 3, 1):
        messages = chat.turn(assistant("Next."), picture).messages
        assert (messages[-1], messages.count(picture)) == (picture, count)
        assert len(text_of(messages)) < 32_000_000
    page = chat.history()
    assert (len(page.entries), page.more) == (2, True)


def test_a_message_past_the_byte_limit_of_a_context_is_stored_whole_and_shown_without_its_media(chat):
    message = user([{"type": "text", "text": "Look."}, {"type": "file", "file": {"file_data": "A" * 31 * MIB}}])
    assert chat.turn(message).messages == [user([{"type": "text", "text": "Look.\n[file left out]"}])]
    assert chat.history().entries[0].message == message


def test_ten_thousand_pins(chat):
    chat.configure(auto=False, budget=400_000)
    chat.append(dialogue(limits.MAX_PINS // 2, words=0), pin=True)
    chat.compact(summary="The memo.")
    context = chat.turn(user("Go on."))
    assert not Validator().faults(context.messages, context.budget)
    assert text_of(context.messages).count("Answer ") == limits.MAX_PINS // 2
