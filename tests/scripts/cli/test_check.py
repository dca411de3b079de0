import pytest
from click.testing import CliRunner

from recentd.scripts.cli.check import check_command
from recentd.scripts.fake_llm import Reply


def check(llm, *options):
    arguments = ["--llm-url", llm.url, "--llm-model", "m", *options]
    return CliRunner().invoke(
        check_command, arguments, env={"RECENTD_LLM_API_KEY": "sk-Zq81xW"}, catch_exceptions=False
    )


def refusal(message):
    return Reply(status=400, body={"error": {"message": message}})


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_working_model_passes_and_its_summary_is_shown_safely(llm, api):
    llm.default = Reply(summary="Order 48213 \x1b[2J moved.")
    result = check(llm, "--llm-api", api)
    assert result.exit_code == 0
    assert r"| Order 48213 \x1b[2J moved." in result.output
    assert 7_800 < llm.requests[-1].tokens <= 8_000


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply("bad_key"), "API key"),
        (Reply("no_model"), "--llm-model"),
        (Reply("no_credit"), "no credit"),
        (Reply(status=404, body="Not found"), "--llm-url"),
        (Reply("untagged"), "too weak"),
        (Reply(summary="word " * 90), "ignores `max_tokens`"),
        (Reply(summary="Short.", window=4_096), "Use --llm-input-tokens 4000"),
        (Reply(summary="Short.", truncate=2_048), "silently cut"),
        (refusal("System role not supported"), "saying: System role not supported"),
        (refusal("Odd token ****81xW"), "refused the request (HTTP 400)\n"),
    ],
)
def test_what_is_wrong_is_said_in_plain_words(llm, reply, words):
    llm.default = reply
    result = check(llm)
    assert result.exit_code == 1
    assert words in result.output


def test_without_a_model_there_is_nothing_to_fail():
    result = CliRunner().invoke(check_command)
    assert (result.exit_code, "built-in digest" in result.output) == (0, True)
