from recentd.protocol import Context
from recentd.scripts.cli import demo_conversation
from tests.scripts.cli.conftest import dialogue
from tests.support.live_chats import history


def test_the_demo_steps_down_and_keeps_the_task_the_rule_and_every_message(recentd):
    out = recentd("demo", on=None).out
    count = len(demo_conversation.conversation())
    for expected in (
        "stepped down",
        demo_conversation.TASK,
        demo_conversation.RULE,
        f"{count} of {count} messages, unchanged",
        "v2.41.0",
    ):
        assert expected in out
    assert "src/payments/retry.py" in next(line for line in out.splitlines() if line.startswith("ledger"))


def test_replay_reports_on_each_model_call_and_leaves_the_store_as_it_was(recentd, file, client, chat):
    chat.append(dialogue(2, "letter"))
    before = client.list()
    report = recentd("replay", file({"id": chat.name, "messages": dialogue(200)}), "--budget", 600, "--json").json
    assert (report["contexts"], report["over_budget"], report["invalid"]) == (100, 0, 0)
    assert report["tokens"]["max"] <= 600
    assert report["steps"] > 0
    assert report["extending"] == (99 - report["steps"]) / 99
    assert client.list() == before
    assert history(chat) == dialogue(2, "letter")


def test_replay_can_keep_what_it_played(recentd, file, client):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    call = {"type": "function_call", "call_id": "c1", "name": "find", "arguments": "{}"}
    messages = [*dialogue(1), thought, call, {"type": "function_call_output", "call_id": "c1", "output": "Here"}]
    report = recentd("replay", file(messages), "--keep", "--json").json
    [name] = client.list(report["prefix"])
    assert history(client.conversation(name)) == messages
    assert report["contexts"] == 1


def test_reporting_the_providers_counts_shrinks_the_error(recentd, file, chat):
    messages = dialogue(120)
    counts = [round(1.4 * chat.turn(message).tokens) for message in messages]
    path = file({"messages": messages, "input_tokens": [None, *counts[:-1]]})
    before, after = (recentd("replay", path, "--json", *flag).json["count_error"] for flag in ([], ["--calibrate"]))
    assert before["median"] > 0.25
    assert after["median"] < 0.05


def test_replay_starts_its_own_daemon_when_none_runs(recentd, file, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    assert "2; 0 over budget" in recentd("replay", file(dialogue(4)), on=None).out
    assert not (tmp_path / "home").exists()


def test_replay_fails_on_a_context_that_a_provider_would_refuse(recentd, file, monkeypatch):
    decoded = Context.messages.fget
    orphan = {"role": "tool", "tool_call_id": "c9", "content": "Here"}
    monkeypatch.setattr(Context, "messages", property(lambda context: [*decoded(context), orphan]))
    outcome = recentd("replay", file(dialogue(4)), status=1)
    assert "2 invalid" in outcome.out
    assert "chat, after message 1: message 1: the result for c9 follows no call" in outcome.err
