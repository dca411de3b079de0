"""Against llama.cpp with a 2,048-token window and a model too weak to summarise: see docs/architecture.md."""

import os

import pytest
from click.testing import CliRunner

from recentd.actors.config import Config
from recentd.actors.llm.apis import open_provider
from recentd.actors.llm.errors import TooLong
from recentd.protocol import Client
from recentd.protocol.errors import SummaryFailed
from recentd.scripts.cli.check import check_command
from tests.support.summarizer_fakes import numbered

URL = os.environ.get("RECENTD_TEST_LLM_URL")

pytestmark = pytest.mark.skipif(not URL, reason="RECENTD_TEST_LLM_URL names no model server")


@pytest.fixture(params=["openai", "anthropic"])
def options(request):
    return {"llm_url": URL, "llm_model": "smollm2", "llm_api": request.param}


async def test_finished_cut_off_and_overflowing_replies_are_told_apart(options):
    async with open_provider(Config(**options)) as provider:
        finished = await provider.complete("Answer in one word.", "What is the capital of France?", 500)
        cut = await provider.complete("Do as you are asked.", "Write a long story.", 3)
        with pytest.raises(TooLong):
            await provider.complete("Answer.", "word " * 5_000, 10)
    assert (finished.ending, cut.ending, cut.usage.output) == ("finished", "cut_off", 3)
    assert finished.text
    assert finished.usage.input > 10


def test_check_finds_that_the_window_is_too_small(options):
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = CliRunner().invoke(check_command, [*arguments, "--llm-input-tokens=4000", "--llm-timeout=300"])
    assert result.exit_code == 1
    assert "too small for --llm-input-tokens 4000" in result.output


def test_a_weak_model_leaves_contexts_fitting_and_flagged(options, start_daemon):
    daemon = start_daemon(**options, budget=400, llm_concurrency=1)
    messages = numbered(12, words=40)
    with Client(daemon.socket) as client:
        chat = client.conversation("weak")
        chat.configure(wait=0)
        contexts = [chat.turn(message) for message in messages]
        with pytest.raises(SummaryFailed):
            chat.compact()
        assert max(context.tokens for context in contexts) <= 400
        assert chat.context().degraded
        assert chat.status().memo is None
        assert [entry.message for entry in chat.entries()] == messages
        assert client.status().breaker.state == "closed"
    assert "word word" not in daemon.log
