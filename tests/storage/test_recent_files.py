import json
import os
import stat
import zlib
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from msgspec.structs import replace

from recentd.protocol import Client
from recentd.storage.recent_files import RecentFiles, folder_name
from recentd.storage.records import Head
from tests.support.daemon_data import dialogue, recent_json, say
from tests.support.waiting import eventually

HEAD = Head("c", 1, 1, 5.0)
BUDGET = 32_000


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def packed(*texts):
    return [msgspec.msgpack.encode(message) for message in said(*texts)]


@pytest.fixture
def files(tmp_path):
    return RecentFiles(tmp_path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "conversations/c/recent.json"


def test_the_file_is_a_private_indented_utf8_array(files, path):
    assert files.write(HEAD, BUDGET, packed("你好\0")) is None
    assert json.loads(path.read_bytes()) == said("你好\0")
    assert path.read_text("utf-8").startswith('[\n  {\n    "role": "user",\n    "content": "你好')
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]


def test_the_daemon_knows_its_own_file_after_a_restart(files, path, tmp_path):
    files.write(HEAD, BUDGET, packed("one"))
    assert RecentFiles(tmp_path).write(Head("c", 2), BUDGET, packed("two")) is None
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "edit", [lambda ours: b"[]", lambda ours: b"\xff", lambda ours: ours.replace(b"one", b"won"), bytes.rstrip]
)
def test_foreign_files_are_moved_aside_and_outlive_a_delete(files, path, edit):
    files.write(HEAD, BUDGET, packed("one"))
    foreign = edit(path.read_bytes())
    moved = []
    for _ in range(2):
        path.write_bytes(foreign)
        moved.append(files.write(HEAD, BUDGET, packed("two")))
        assert json.loads(path.read_bytes()) == said("two")
    files.remove("c")
    assert sorted(path.parent.iterdir()) == moved
    path.write_bytes(foreign)
    files.remove("c")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [foreign] * 3


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("nowhere", path)])
def test_what_is_not_a_file_is_moved_aside_too(files, path, make):
    path.parent.mkdir(parents=True)
    make(path)
    assert os.path.lexists(files.write(HEAD, BUDGET, packed("one")))
    assert json.loads(path.read_bytes()) == said("one")


def test_odd_names_neither_escape_nor_collide(files, tmp_path):
    names = ["a", "A", "a\n", ".", "..", "../up", "/etc", "a/b", "a\0", "😀", "é", "e\u0301", "x" * 500, "x" * 501]
    names += [".draft", folder_name("A"), "x" * 255]
    for number, name in enumerate(names, 1):
        files.write(Head(name, number), BUDGET, packed(name))
    written = list(tmp_path.glob("conversations/*/recent.json"))
    assert len({str(path).lower() for path in written}) == len(names)
    assert sorted(json.loads(path.read_bytes())[0]["content"] for path in written) == sorted(names)
    for name in names:
        files.remove(name)
    assert list(tmp_path.rglob("*")) == [tmp_path / "conversations"]


def test_the_file_is_valid_json_at_every_instant(files, path):
    files.write(HEAD, BUDGET, packed("x"))
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(lambda: [files.write(HEAD, BUDGET, packed("x" * 2000 * n)) for n in range(100)])
        while not writing.done():
            assert len(json.loads(path.read_bytes())) == 1
        assert writing.result() == [None] * 100


def test_what_a_kill_left_half_written_is_removed_at_the_start(tmp_path):
    (tmp_path / "conversations").mkdir()
    (tmp_path / "conversations/.draft").write_text('[{"content": "private')
    RecentFiles(tmp_path)
    assert list((tmp_path / "conversations").iterdir()) == []


@pytest.mark.parametrize(("depth", "width"), [(95, 1), (95, 5_000), (95, 500_000), (3, 5_000)])
def test_the_file_is_in_proportion_to_its_messages_however_they_nest(files, path, depth, width):
    nested = [0] * width
    for _ in range(depth):
        nested = [nested]
    messages = [say("one"), say("two") | {"cache_control": nested}, say("three")]
    files.write(HEAD, BUDGET, list(map(msgspec.msgpack.encode, messages)))
    assert json.loads(path.read_bytes()) == messages
    assert path.stat().st_size < 2 * len(msgspec.json.encode(messages))


@pytest.mark.parametrize("messages", [[], [say([{"type": "text", "text": "a\nb"}]), say("c")]])
def test_usual_messages_are_indented_throughout(files, path, messages):
    files.write(HEAD, BUDGET, list(map(msgspec.msgpack.encode, messages)))
    assert path.read_text().rstrip() == json.dumps(messages, indent=2)


def test_a_file_is_current_only_for_the_head_and_budget_that_it_was_written_for(files, path):
    assert files.outdated([HEAD], BUDGET) == ["c"]
    files.write(HEAD, BUDGET, packed("x"))
    assert files.outdated([HEAD], BUDGET) == []
    assert files.outdated([HEAD], BUDGET - 1) == ["c"]
    others = [replace(HEAD, version=2), replace(HEAD, version=0), replace(HEAD, id=2)]
    assert files.outdated(others, BUDGET) == ["c"] * 3
    path.write_bytes(b"")
    assert files.outdated([HEAD], BUDGET) == ["c"]
    assert files.write(HEAD, BUDGET, packed("x")) is None


def test_a_file_with_a_seal_but_no_stamp_is_outdated_and_not_foreign(files, path):
    path.parent.mkdir(parents=True)
    checksum = zlib.crc32(b"c[]\n")  # of the folder's name and the content
    seal = f"{HEAD.id:032b}{checksum:032b}".replace("0", " ").replace("1", "\t")
    path.write_text(f"[]\n{seal}\n")
    assert files.outdated([HEAD], BUDGET) == ["c"]
    assert files.write(HEAD, BUDGET, packed("x")) is None


@pytest.mark.parametrize("shared", [False, True], ids=["sqlite", "postgres"])
def test_files_are_current_after_a_kill_and_under_another_budget(start_daemon, request, shared):
    daemon = start_daemon(store=request.getfixturevalue("postgres_url") if shared else None)
    history = [say("Be brief.", "system"), *dialogue(40)]
    changes = {
        "prompt": lambda chat: chat.sync([say("Be kind.", "system"), *history[1:]]),
        "step": lambda chat: chat.configure(budget=1_000, auto=False),
        "pin": lambda chat: chat.pin(5),
        "untouched": lambda chat: None,
    }
    with Client(daemon.socket) as client:
        chats = {name: client.conversation(name) for name in changes}
        chats["pin"].configure(budget=1_000, auto=False)
        for chat in chats.values():
            chat.append(history)
            chat.close()
        before = {name: recent_json(daemon, name) for name in changes}
        for name, change in changes.items():
            change(chats[name])
        contexts = {name: chat.context().messages for name, chat in chats.items()}
        assert [name for name in changes if contexts[name] == before[name]] == ["untouched"]
        daemon.kill()
        daemon.start()
        eventually(lambda: {name: recent_json(daemon, name) for name in changes} == contexts)

        daemon.stop()
        daemon.start(budget=1_000)
        shown = eventually(lambda: (file := recent_json(daemon, "untouched")) != history and file)
        assert shown[-1] == history[-1]
        assert len(shown) < len(history) / 2


def test_a_sweep_removes_the_files_of_deleted_conversations_and_names_those_of_changed_ones(files, tmp_path):
    for number, name in enumerate(["kept", "Deleted", "redacted"], 1):
        files.write(Head(name, number), BUDGET, packed(name))

    assert files.sweep(lambda _: [Head("kept", 1), Head("redacted", 3, version=9)], BUDGET) == ["redacted"]
    assert {path.name for path in (tmp_path / "conversations").iterdir()} == {"kept", "redacted"}
