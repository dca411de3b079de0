import json
import os
import stat
import threading

import pytest

from recentd.protocol import BadRequest, Client, Conflict, MemoEntry, Unavailable
from recentd.scripts.cli import importer
from recentd.scripts.transcripts import Transcript
from tests.scripts.cli.conftest import dialogue
from tests.support.live_chats import history

MEMOS = [{"covered": 0, "text": "Long ago."}, {"covered": 10, "text": ""}, {"covered": 50, "text": "Parcels went."}]


def whole(name):
    return {
        "id": name,
        "messages": dialogue(60),
        "times": [f"2025-03-01T10:{n:02}:00+02:00" for n in range(60)],
        "policy": {"budget": 700, "instructions": "Be brief."},
        "memos": MEMOS,
        "pins": [4],
    }


def test_displaced_messages_are_exported_and_imported_once(recentd, file, client, chat):
    def prompt(text):
        return {"role": "system", "content": text}

    chat.append([prompt("Be brief."), *dialogue(4)], times=["2025-03-01T10:00:00+02:00"] * 5)
    chat.sync([prompt("Be kind."), *dialogue(2), *dialogue(2, "letter")])
    earlier = file(recentd("export", chat.name).out, name="earlier.jsonl")
    chat.sync([])
    later = file(recentd("export", chat.name).out, name="later.jsonl")
    displaced = list(chat.entries(displaced=True))
    assert [entry.seq for entry in displaced] == [4, 5, 1, 1, 2, 3, 4, 5]

    copy = client.conversation(chat.name + "-copy")
    for path, count in (earlier, 3), (earlier, 3), (later, 8), (earlier, 8), (later, 8):
        recentd("import", path, "--name", copy.name)
        assert list(copy.entries(displaced=True)) == displaced[:count]
    assert copy.context().messages == [prompt("Be kind."), *dialogue(2), *dialogue(2, "letter")]

    chat.delete()
    recentd("import", later)  # it holds nothing but displaced messages
    assert recentd("export", chat.name).out == later.read_text()


def test_a_conversation_that_holds_only_a_memo_is_exported(recentd, chat):
    chat.compact(summary="Long ago.", covered=0)
    assert recentd("export", chat.name).json["memos"] == MEMOS[:1]


@pytest.mark.parametrize(
    ("wrong", "complaint"), [({"seq": 0}, "`seq`"), ({"time": "noon"}, "`time`"), ({"message": {"role": "x"}}, "role")]
)
def test_a_bad_displaced_entry_stores_nothing(recentd, file, client, name, wrong, complaint):
    entry = {"seq": 1, "time": "2025-03-01T10:00:00Z", "message": dialogue(1)[0]} | wrong
    said = recentd("import", file({"id": name, "messages": dialogue(2), "displaced": [entry]}), status=1).err
    assert "`displaced[0]`" in said
    assert complaint in said
    assert client.list(name) == []


def test_appending_to_the_displaced_is_keyed_and_checked(client, chat):
    def send(op="append", **fields):
        return client.call(op, **{"conversation": chat.name, "messages": dialogue(2), "displaced": [7, 7]} | fields)

    assert send(key="k") == send(key="k") == {"seq": 0}
    with pytest.raises(Conflict):
        send(key="k", displaced=[7, 8])
    for wrong in {"op": "turn"}, {"pin": True}, {"displaced": [1]}, {"displaced": [0, 1]}, {"messages": [{}, {}]}:
        with pytest.raises(BadRequest):
            send(**wrong)
    assert [(entry.seq, entry.message) for entry in chat.entries(displaced=True)] == [(7, one) for one in dialogue(2)]
    assert history(chat) == []


def test_importing_twice_stores_once(recentd, file, chat):
    path = file({"id": chat.name, "messages": dialogue(4) * 2})
    assert "8 new messages" in recentd("import", path, path).out
    assert "0 new messages (1 already there)" in recentd("import", path).out
    assert history(chat) == dialogue(4) * 2


def test_an_unreadable_file_stores_nothing_from_any_file(recentd, file, client, name):
    good, bad = file(dialogue(2)), file(dialogue(2), [{"role": "robot"}], name="bad.jsonl")
    said = recentd("import", good, bad, "--prefix", name, status=1).err
    assert "bad.jsonl: line 2, message at index 0" in said
    assert said.count("\n") == 1
    assert client.list(name) == []


def test_a_policy_that_this_daemon_would_refuse_stores_nothing(recentd, file, client, name):
    path = file(dialogue(2), {"messages": dialogue(2), "policy": {"summary_tokens": 20_000}})
    assert "over half of the budget (32000)" in recentd("import", path, "--prefix", name, status=1).err
    assert client.list(name) == []


def test_other_content_is_stored_beside_an_existing_name(recentd, file, client, chat):
    chat.append(dialogue(3, "letter"))
    path = file(dialogue(3))
    said = recentd("import", path, "--name", chat.name).err
    recentd("import", path, "--name", chat.name)
    [_, beside] = client.list(chat.name)
    assert beside in said
    assert history(chat) == dialogue(3, "letter")
    assert history(client.conversation(beside)) == dialogue(3)


def test_two_conversations_with_one_id_are_both_kept(recentd, file, client, name):
    path = file({"id": name, "messages": dialogue(2)}, {"id": name, "messages": dialogue(2, "letter")})
    recentd("import", path)
    recentd("import", path)
    assert [history(client.conversation(each)) for each in client.list(name)] == [dialogue(2), dialogue(2, "letter")]


def test_a_grown_file_adds_the_rest_and_an_older_one_nothing(recentd, file, chat):
    for count in (3, 6, 2):
        recentd("import", file(dialogue(count)), "--name", chat.name)
    assert history(chat) == dialogue(6)


def test_another_memo_before_the_same_messages_is_other_content(recentd, file, client, chat):
    for text in ("Likes tea.", "Likes coffee."):
        recentd("import", file({"id": chat.name, "messages": dialogue(2), "memos": [{"covered": 0, "text": text}]}))
    memos = [client.conversation(each).memos() for each in client.list(chat.name)]
    assert memos == [[MemoEntry(0, "Likes tea.")], [MemoEntry(0, "Likes coffee.")]]


def test_a_store_moves_to_postgresql_and_back_with_no_model_call(recentd, file, name, start_daemon, postgres_url, llm):
    lines = [whole(f"{name}/a"), {"id": f"{name}/b", "messages": [], "times": [], "policy": {"auto": False}}]
    other = start_daemon(store=postgres_url, llm_url=llm.url, llm_model="m")
    recentd("import", file(*lines), on=other)
    exported = recentd("export", on=other)
    assert exported.json_lines == lines
    assert llm.count == 0
    assert "pg_dump" in recentd("backup", "copy.db", on=other, status=1).err

    recentd("import", file(exported.out))
    assert recentd("export", "--prefix", name).json_lines == lines


@pytest.mark.parametrize("requests", range(1, 8))
def test_an_import_that_lost_its_daemon_is_completed_by_the_next(recentd, file, daemon, name, monkeypatch, requests):
    monkeypatch.setattr(importer, "BATCH_MESSAGES", 40)
    line = whole(name)
    transcript = Transcript(**line | {"memos": [MemoEntry(**memo) for memo in MEMOS]})
    with Client(daemon.socket) as client:
        send, allowed = client._requester.request, iter(range(requests + 1))

        async def fail_from_some_point(*args, **fields):
            if next(allowed, None) is None:
                raise Unavailable("gone")
            return await send(*args, **fields)

        monkeypatch.setattr(client._requester, "request", fail_from_some_point)
        with pytest.raises(Unavailable):
            importer.Importer(client, lambda _: None, threading.Event()).store(transcript)
    recentd("import", file(line))
    [exported] = recentd("export", "--prefix", name).json_lines
    del exported["memos"][len(MEMOS) :]  # other batches take other steps, which can leave more to summarise
    assert exported == line


@pytest.mark.parametrize("imported", [40, 60])
def test_the_next_import_turns_auto_back_on_though_the_conversation_has_gone_on(recentd, file, chat, imported):
    line = whole(chat.name)
    chat.configure(**line["policy"] | importer._PAUSED)
    chat.append(line["messages"][:imported])
    chat.append(dialogue(2, "letter"))
    recentd("import", file(line))
    assert chat.status().choices == line["policy"]
    assert history(chat) == line["messages"][:imported] + dialogue(2, "letter")


def test_a_conversation_larger_than_a_frame_goes_in_and_out(recentd, file, chat, tmp_path):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 6_000_000}}
    messages = [{"role": ("user", "assistant")[n % 2], "content": [image]} for n in range(12)]
    recentd("import", file(messages), "--name", chat.name)
    recentd("export", chat.name, "-o", tmp_path / "out")
    assert json.loads((tmp_path / "out").read_bytes())["messages"] == messages


def test_a_neko_folder_comes_back_as_it_went_in(recentd, file, client, name, tmp_path):
    entries = [
        {"type": "system", "data": {"content": "先前对话的备忘录: 主人喜欢茶。"}},
        {"type": "human", "data": {"content": [{"type": "text", "text": "早"}]}},
        {"type": "ai", "data": {"content": "早安"}},
    ]
    file(entries, name=f"memory/{name}小八/recent.json")
    recentd("import", tmp_path / "memory", "--preset", "companion")
    chat = client.conversation(f"{name}小八")
    first = chat.context().messages[0]
    assert first["role"] == "user"
    assert "主人喜欢茶。" in str(first["content"])
    assert chat.status().choices == {"preset": "companion"}

    assert recentd("export", chat.name, "--format", "neko").json == entries
    recentd("export", "--prefix", name, "--format", "neko", "-o", tmp_path / "out")
    assert json.loads((tmp_path / "out" / chat.name / "recent.json").read_bytes()) == entries


def test_a_name_cannot_lead_an_export_out_of_its_folder(recentd, client, name, tmp_path):
    client.conversation(f"../{name}").append(dialogue(1))
    recentd("export", "--prefix", f"../{name}", "--format", "neko", "-o", tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]
    assert f"Imported ../{name}: 0 new messages" in recentd("import", tmp_path / "out").out


def test_an_export_is_private_and_replaces_a_file_only_when_forced(recentd, file, chat):
    chat.append(dialogue(1))
    path = file("precious")
    assert "--force" in recentd("export", chat.name, "-o", path, status=1).err
    assert "no conversation named" in recentd("export", chat.name + "x", "-o", path, "--force", status=1).err
    assert path.read_text() == "precious"
    recentd("export", chat.name, "-o", path, "--force")
    assert json.loads(path.read_text())["messages"] == dialogue(1)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    "old", [{"role": "user", "message": "Hi"}, {"role": "user", "content": [{"type": "text", "value": "Hi"}]}]
)
def test_an_export_imports_with_a_message_that_only_an_earlier_version_took(recentd, file, chat, old):
    time = "2025-03-01T10:00:00Z"
    exported = {"id": chat.name, "messages": [old], "times": [time]}
    exported["displaced"] = [{"seq": 1, "time": time, "message": old}]
    assert "words" in recentd("import", file(json.dumps({"id": chat.name, "messages": [old]})), status=1).err
    recentd("import", file(json.dumps(exported), name="export.jsonl"))
    assert recentd("export", chat.name).json == exported
    with pytest.raises(BadRequest, match="words"):
        chat.append(old)
