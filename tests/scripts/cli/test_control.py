import io
import sys
from xml.etree import ElementTree

import pytest

from recentd.actors.compaction.savings import request_bill
from recentd.scripts.cli.savings import CAVEAT
from tests.scripts.cli.conftest import dialogue
from tests.support.live_chats import history

CARD = "4111 1111 1111 1111"


@pytest.fixture
def pipe(monkeypatch):
    return lambda text: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


@pytest.fixture
def owner(client, chat):
    """Owns NAME-a and NAME-b. NAME-c is someone else's. Each of them holds the card number."""
    for suffix, whose in (("a", chat.name), ("b", chat.name), ("c", f"{chat.name}-other")):
        one = client.conversation(f"{chat.name}-{suffix}")
        one.configure(owner=whose)
        one.append({"role": "user", "content": f"My card is {CARD}."})
    return chat.name


def test_list_search_export_and_delete_reach_one_owners_conversations(recentd, client, owner):
    theirs = [f"{owner}-a", f"{owner}-b"]
    assert [entry["name"] for entry in recentd("list", "--owner", owner, "--json").json_lines] == theirs
    assert [line["id"] for line in recentd("export", "--owner", owner).json_lines] == theirs
    hits = recentd("search", "--owner", owner, "card", "--json").json_lines
    assert sorted(hit["conversation"] for hit in hits) == theirs
    recentd("delete", "--owner", "", "--yes", status=2)
    assert "add --yes" in recentd("delete", "--owner", owner, status=1).err
    assert "Deleted 2 conversations" in recentd("delete", "--owner", owner, "--yes").out
    assert client.list(owner) == [f"{owner}-c"]
    recentd("delete", f"{owner}-c", "--yes")
    assert client.list(owner) == []


def test_redact_takes_its_text_from_standard_input_and_never_prints_it(recentd, owner, pipe):
    assert CARD not in recentd("redact", f"{owner}-a", CARD, status=2).err
    pipe(CARD + "\r\n")
    assert "2 occurrences in the messages of 2 of 2" in recentd("redact", "--owner", owner).out
    assert CARD not in recentd("export", "--owner", owner).out
    assert CARD in recentd("export", f"{owner}-c").out


def test_a_replaced_system_prompt_survives_export_and_import(recentd, client, chat, file, pipe):
    chat.append(dialogue(4))
    pipe("Returns take 14 days.\n")
    recentd("system", chat.name, "-")
    recentd("import", file(recentd("export", chat.name).out), "--prefix", "copy-")
    copy = client.conversation(f"copy-{chat.name}")
    assert history(copy) == dialogue(4)
    assert copy.context().messages == [{"role": "system", "content": "Returns take 14 days."}, *dialogue(4)]
    copy.system({"role": "system", "content": "Returns take 30 days."})
    recentd("import", file(recentd("export", chat.name).out), "--prefix", "copy-")
    assert copy.context().messages[0]["content"] == "Returns take 30 days."


def test_a_redacted_text_does_not_come_back_after_export_and_import(recentd, client, chat, file):
    messages = [{"role": "user", "content": f"My card is {CARD}."}, *dialogue(4)[1:]]
    chat.append(messages)
    chat.redact(CARD)
    exported = recentd("export", chat.name).out
    for _ in range(2):
        recentd("import", file(exported), "--prefix", "copy-")
    copy = client.conversation(f"copy-{chat.name}")
    assert copy.sync(messages).messages == history(chat) and CARD not in exported
    assert len(copy.status().redactions) == 1


def test_a_memo_is_replaced_or_redone_and_the_window_stays(recentd, chat, file):
    chat.append(dialogue(20))
    assert "no memo yet" in recentd("memo", chat.name, "--redo", status=1).err
    chat.compact(summary="All was lost.", covered=10)
    start = chat.status().start
    assert recentd("memo", chat.name, "--replace", file("All arrived.\n")).out == "All arrived.\n"
    assert "warehouse" in recentd("memo", chat.name, "--redo").out
    assert chat.status().start == start


def test_show_at_gives_a_past_context_and_where_each_message_stood(recentd, chat):
    messages = dialogue(31)
    early = chat.turn(messages[:5]).messages
    chat.append(messages[5:20])
    chat.compact(summary="Parcels were sent.", covered=10)
    late = chat.turn(messages[20]).messages
    chat.append(messages[21:])
    shown = recentd("show", chat.name, "--at", 5, "--json").json
    assert (shown["messages"], shown["stood"]) == (early, [{"first": 1, "last": 5, "place": "verbatim"}])
    assert recentd("show", chat.name, "--at", 21, "--json").json["messages"] == late
    assert recentd("show", chat.name, "4", "--at", 21).out.split() == ["summarised", "4"]
    assert "Parcels were sent." in recentd("show", chat.name, "--at", 21).out
    assert "came after" in recentd("show", chat.name, "22", "--at", 21, status=1).err


def test_savings_are_shown_with_what_they_do_not_measure(recentd, chat):
    tokens = chat.turn(dialogue(3)).tokens
    assert f"{tokens} of the whole history's {tokens} tokens (100%)" in recentd("show", chat.name).out
    for command in (["show", chat.name], ["status"], ["top"]):
        assert CAVEAT in recentd(*command).out


def test_a_history_that_fits_costs_the_same_three_ways(recentd, chat, file):
    first, second = chat.turn(dialogue(1)).tokens, chat.turn(dialogue(3)[1:]).tokens
    savings = recentd("replay", file(dialogue(4), dialogue(4)), "--json").json["savings"]
    bill = 2 * (request_bill(first, 0) + request_bill(second, first))
    assert (savings["bill"], savings["whole_bill"], savings["sliding_bill"]) == (bill, bill, bill)


def test_a_sliding_window_loses_the_cache_and_the_chart_says_so(recentd, file, tmp_path):
    path = file({"id": "<a&b>", "messages": dialogue(200)})
    savings = recentd("replay", path, "--budget", 1_000, "--chart", tmp_path / "c.svg", "--json").json["savings"]
    assert savings["sent"] < savings["whole"]
    assert savings["sliding_bill"] > savings["sent"]
    assert {"<a&b>", "sliding window", "whole history"} <= set(
        ElementTree.parse(tmp_path / "c.svg").getroot().itertext()
    )


def test_a_replay_that_would_make_no_context_is_an_error(recentd, file):
    assert "nothing to replay" in recentd("replay", file(dialogue(1)), status=1).err


def test_import_and_replay_say_what_they_skipped(recentd, chat, file):
    path = file({"id": chat.name, "messages": dialogue(2), "tools": [{"name": "ls"}]})
    for command in ("import", "replay"):
        assert "tool definitions: 1" in recentd(command, path).out
