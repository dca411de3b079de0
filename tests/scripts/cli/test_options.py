import grp
import os
import tempfile
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from recentd.actors.config import Config, StartupError
from recentd.actors.servers.unix.socket_file import listening
from recentd.scripts.cli.options import config_options


@pytest.fixture
def configure(tmp_path):
    """Gives the Config that a command receives, or the complaint."""

    def run(*args, toml=None, **variables):
        command = click.command()(config_options(lambda config: config))
        if toml is not None:
            (tmp_path / "recentd.toml").write_bytes(toml.encode())
            args = ("--config", str(tmp_path / "recentd.toml"), *args)
        result = CliRunner().invoke(command, args, env=variables, standalone_mode=False)
        return result.exception.format_message() if result.exception else result.return_value

    return run


def test_no_options_give_the_defaults(configure):
    assert configure() == Config()


def test_a_flag_wins_over_a_variable_and_a_variable_over_the_file(configure):
    toml = 'budget = 1000\nllm_model = "file"\nllm_timeout = 7'
    config = configure("--budget", "3000", toml=toml, RECENTD_BUDGET="2000", RECENTD_LLM_MODEL="variable")
    assert (config.budget, config.llm_model, config.llm_timeout) == (3000, "variable", 7.0)


def test_a_flag_that_repeats_the_default_still_wins(configure):
    assert configure("--budget", "32000", toml="budget = 1000").budget == 32_000


def test_keywords_are_taken_in_any_case_and_values_without_stray_blanks(configure):
    toml = 'log_format = "JSON"\nsocket_group = 61000\nllm_model = " My-Model "'
    config = configure("--llm-api", "Anthropic", toml=toml, RECENTD_LOG_LEVEL="DEBUG\r", RECENTD_BUDGET="2_000\r")
    assert config == Config(
        log_format="json",
        socket_group="61000",
        llm_model="My-Model",
        llm_api="anthropic",
        log_level="debug",
        budget=2_000,
    )


def test_the_sockets_group_is_a_name_or_a_number():
    number = 61_000 if os.geteuid() == 0 else os.getgid()  # root may give a group that has no name
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        path = Path(folder, "socket")
        for group, expected in (str(number), number), (grp.getgrgid(os.getgid()).gr_name, os.getgid()):
            with listening(path, group):
                assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (expected, 0o660)
        for group in "no-such-group", "-1", "4294967295", "9" * 30, "a\0":
            with pytest.raises(StartupError, match="no such group"), listening(path, group):
                pass
        assert os.listdir(folder) == []


def test_paths_in_the_file_are_relative_to_it(configure, tmp_path):
    config = configure(toml='\ufeffdata = "store"\r\nsocket = "~/r.sock"\r\n', HOME="/home/someone")
    assert (config.data, str(config.socket)) == (tmp_path / "store", "/home/someone/r.sock")


@pytest.mark.parametrize(
    ("toml", "complaint"),
    [
        ("bugdet = 1000", "unknown key 'bugdet'; did you mean 'budget'?"),
        ('llm-url = "x"', "did you mean 'llm_url'?"),
        ("budget = 5", "budget: 5 is not in the range"),
        ("budget = 1000.5", "not a valid integer"),
        ("budget = true", "budget must be text or a number"),
        ("llm_timeout = nan", "not a finite number"),
        ('llm_api = "gemini"', "is not one of 'openai', 'anthropic'"),
        ('data = ""', "is not a path"),
        ('[llm]\nurl = "x"', "there is no [llm] table"),
        ("budget: 1000", "line 1"),
        ('llm_api_key = "sk-secret"', "set RECENTD_LLM_API_KEY"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(configure, toml, complaint):
    said = configure(toml=toml)
    assert complaint in said
    assert "recentd.toml" in said
    assert "sk-secret" not in said


def test_a_mistyped_variable_is_refused_but_a_platforms_own_is_not(configure):
    assert "did you mean RECENTD_LLM_MODEL?" in configure(RECENTD_LLM_MODLE="m")
    assert configure(RECENTD_SERVICE_HOST="h", RECENTD_PORT="1") == Config()


def test_the_key_comes_from_its_variable_or_a_file_and_is_never_shown(configure, tmp_path):
    (tmp_path / "key").write_text("sk-file\n")
    assert configure(RECENTD_LLM_API_KEY="sk-variable").llm_api_key == "sk-variable"
    assert configure(toml='llm_api_key_file = "key"', RECENTD_LLM_API_KEY="sk-variable").llm_api_key == "sk-variable"
    config = configure("--llm-api-key-file", str(tmp_path / "key"), RECENTD_LLM_API_KEY="sk-variable")
    assert config.llm_api_key == "sk-file"
    assert "sk-file" not in repr(config)
    assert "No such option" in configure("--llm-api-key", "sk-flag")


@pytest.mark.parametrize(("text", "complaint"), [("\n", "is empty"), ("sk-one\nsk-two", "one line"), (None, "cannot")])
def test_an_unusable_key_file_is_refused(configure, tmp_path, text, complaint):
    if text is not None:
        (tmp_path / "key").write_text(text)
    said = configure("--llm-api-key-file", str(tmp_path / "key"))
    assert complaint in said
    assert "sk-" not in said
