import json
import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from recentd.protocol.replies import Listing
from recentd.storage.recent_files import RecentFiles, folder_name
from recentd.storage.records import Head

HEAD = Head("c", 1, 1, 5.0)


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
    assert files.write(HEAD, packed("你好\0")) is None
    assert json.loads(path.read_bytes()) == said("你好\0")
    assert path.read_text("utf-8").startswith('[\n  {\n    "role": "user",\n    "content": "你好')
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]


def test_the_daemon_knows_its_own_file_after_a_restart(files, path, tmp_path):
    files.write(HEAD, packed("one"))
    assert RecentFiles(tmp_path).write(Head("c", 2), packed("two")) is None
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "edit", [lambda ours: b"[]", lambda ours: b"\xff", lambda ours: ours.replace(b"one", b"won"), bytes.rstrip]
)
def test_foreign_files_are_moved_aside_and_outlive_a_delete(files, path, edit):
    files.write(HEAD, packed("one"))
    foreign = edit(path.read_bytes())
    moved = []
    for _ in range(2):
        path.write_bytes(foreign)
        moved.append(files.write(HEAD, packed("two")))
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
    assert os.path.lexists(files.write(HEAD, packed("one")))
    assert json.loads(path.read_bytes()) == said("one")


def test_odd_names_neither_escape_nor_collide(files, tmp_path):
    names = ["a", "A", "a\n", ".", "..", "../up", "/etc", "a/b", "a\0", "😀", "é", "e\u0301", "x" * 500, "x" * 501]
    names += [".draft", folder_name("A"), "x" * 255]
    for number, name in enumerate(names, 1):
        files.write(Head(name, number), packed(name))
    written = list(tmp_path.glob("conversations/*/recent.json"))
    assert len({str(path).lower() for path in written}) == len(names)
    assert sorted(json.loads(path.read_bytes())[0]["content"] for path in written) == sorted(names)
    for name in names:
        files.remove(name)
    assert list(tmp_path.rglob("*")) == [tmp_path / "conversations"]


def test_the_file_is_valid_json_at_every_instant(files, path):
    files.write(HEAD, packed("x"))
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(lambda: [files.write(HEAD, packed("x" * 2000 * n)) for n in range(100)])
        while not writing.done():
            assert len(json.loads(path.read_bytes())) == 1
        assert writing.result() == [None] * 100


def test_what_a_kill_left_half_written_is_removed_at_the_start(tmp_path):
    (tmp_path / "conversations").mkdir()
    (tmp_path / "conversations/.draft").write_text('[{"content": "private')
    RecentFiles(tmp_path)
    assert list((tmp_path / "conversations").iterdir()) == []


def test_missing_empty_and_old_files_are_outdated(files, path):
    for name in ("fresh", "old", "c"):
        files.write(Head(name, 1), packed("x"))
    path.write_bytes(b"")
    updated = {"fresh": 0, "old": time.time() + 60, "c": 0, "missing": 0}
    assert files.outdated([Listing(name, 1, 0, at, False) for name, at in updated.items()]) == ["old", "c", "missing"]
    assert files.write(HEAD, packed("x")) is None


def test_a_sweep_removes_the_files_of_deleted_conversations_only(files, tmp_path):
    for number, name in enumerate(["kept", "Deleted", "reborn"], 1):
        files.write(Head(name, number), packed(name))

    def missing(ids):
        files.write(Head("reborn", 4), packed("again"))
        return set(ids) - {1}

    files.sweep(missing)
    assert sorted(path.name for path in (tmp_path / "conversations").iterdir()) == ["kept", "reborn"]
