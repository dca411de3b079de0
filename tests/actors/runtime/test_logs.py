import json
import logging

import pytest

from recentd.actors.runtime.logs import configure_logging

log = logging.getLogger("recentd.test")


@pytest.fixture(autouse=True)
def own_handlers(monkeypatch):
    logger = logging.getLogger("recentd")
    level = logger.level
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    yield
    logger.setLevel(level)


def test_text_lines_hold_the_fields_at_or_above_the_level(capsys):
    configure_logging("warning", "text")
    log.info("quiet")
    log.warning("job failed", extra={"fields": {"conversation": "小八", "range": (1, 9), "took": 0.12345, "no": None}})
    _, rest = capsys.readouterr().err.split(" ", 1)
    assert rest == 'level=warning event="job failed" conversation=小八 range="[1,9]" took=0.123\n'


@pytest.mark.parametrize("format", ["text", "json"])
def test_a_name_cannot_forge_a_line_or_reach_the_terminal(capsys, format):
    configure_logging("info", format)
    log.info("loaded", extra={"fields": {"conversation": 'a"\nlevel=error \x1b[2J\x9b\x7f\u2028\ud800'}})
    assert capsys.readouterr().err.removesuffix("\n").isprintable()


def test_a_traceback_gives_types_and_places_but_no_messages(capsys):
    def fail():
        try:
            {}["my card is 4111"]
        except KeyError as error:
            raise ExceptionGroup("my card", [ValueError("my card")]) from error

    configure_logging("info", "json")
    try:
        fail()
    except ExceptionGroup:
        log.exception("crashed")
    line = capsys.readouterr().err
    assert "my card" not in line
    for expected in ("ExceptionGroup at", "ValueError", "KeyError at", ".fail:"):
        assert expected in json.loads(line)["traceback"]
