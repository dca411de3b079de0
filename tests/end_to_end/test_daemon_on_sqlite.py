"""A real daemon and its data folder."""

import os
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import pytest

from recentd.actors.config import StartupError
from recentd.protocol import Client
from recentd.protocol.errors import StorageFailed
from recentd.scripts.testing.process import DaemonProcess
from tests.support.daemon_data import dialogue, recent_json, say, traces
from tests.support.live_chats import history
from tests.support.waiting import eventually


@pytest.fixture(params=["tmpfs", "file size limit"])
def small_disk(request, tmp_path):
    """A data folder, and a block inside which a daemon can write only a little more to it."""
    if request.param == "file size limit":
        if not hasattr(resource, "prlimit"):
            pytest.skip("needs prlimit")

        @contextmanager
        def limited(daemon):
            before = resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (600_000, before[1]))
            yield
            resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, before)

        yield tmp_path / "data", limited
        return

    @contextmanager
    def filled(daemon):
        with (tmp_path / "ballast").open("wb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(tmp_path).free - 600_000)
        yield
        (tmp_path / "ballast").unlink()

    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield tmp_path / "data", filled
    subprocess.run(["umount", tmp_path], check=True)


def test_a_full_disk_refuses_writes_serves_reads_and_recovers(small_disk):
    data, full = small_disk
    with DaemonProcess(data=data) as daemon, Client(daemon.socket) as client:
        chat, acknowledged, refusals = client.conversation("c"), [], 0
        with full(daemon):
            for number in range(200):
                message = say(f"note{number} " + "crate " * 2_000)
                try:
                    chat.append(message, key=str(number))
                    acknowledged.append(message)
                except StorageFailed:
                    refusals += 1
                    if refusals == 20:
                        break
            assert refusals == 20
            assert acknowledged
            assert history(chat) == acknowledged
            assert chat.context(wait=0).messages[-1] == acknowledged[-1]
            assert [hit.seq for hit in chat.search("note0")] == [1]

        assert chat.append(message, key=str(number)) == len(acknowledged) + 1
        eventually(lambda: (recent_json(daemon, "c") or [None])[-1] == message)
        daemon.kill()
        daemon.start()
        assert history(chat) == [*acknowledged, message]


def test_a_damaged_or_newer_database_stops_the_start_with_one_line(start_daemon):
    daemon = start_daemon()
    daemon.stop()
    path = daemon.data / "recentd.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    for content, verdict in (path.read_bytes(), "newer recentd"), (b"?" * 9_000, "damaged"):
        path.write_bytes(content)
        with pytest.raises(StartupError, match=f"{path} .*{verdict}") as caught:
            daemon.start()
        assert "\n" not in str(caught.value)
        assert path.read_bytes() == content


def test_delete_leaves_no_trace_of_the_text_or_the_name(daemon, client, chat):
    chat.configure(budget=600, instructions="Mind the zeppelinquartz.")
    messages = dialogue(40, "zeppelinquartz/route.txt")
    chat.append(messages, key="zeppelinquartz")
    chat.pin(2)
    assert chat.compact() in ("merged", "nothing")
    chat.sync([*messages[:-1], say("Another zeppelinquartz.", "assistant")])
    assert chat.search("zeppelinquartz")
    chat.close()
    assert len(traces(daemon, "zeppelinquartz")) >= 2
    chat.append(say("A last zeppelinquartz, whose file is not written yet."))

    chat.delete()
    client.conversation(chat.name[::-1]).append(say("Later writes bring nothing back."))
    client.conversation(chat.name[::-1]).close()
    assert traces(daemon, "zeppelinquartz") == traces(daemon, chat.name) == []


def test_odd_names_are_kept_apart_and_inside_the_folder(daemon, client, name):
    endings = ["", "A", "a", "/", "/../../../up", "\0", "😀", "x" * 500, "😀" * 900, "\n"]
    names = [name + ending for ending in endings] + ["..", ".", "/"]
    for odd in names:
        client.conversation(odd).append(say(odd))
        client.conversation(odd).close()
    assert client.list(name) == sorted(names[:-3])
    for odd in names:
        assert history(client.conversation(odd)) == recent_json(daemon, odd) == [say(odd)]
        client.conversation(odd).delete()
    assert traces(daemon, name) == []


def test_a_foreign_file_is_moved_aside_and_reported(daemon, client, chat):
    folder = daemon.data / "conversations" / chat.name
    folder.mkdir(parents=True)
    (folder / "recent.json").write_text('["mine"]')
    with client.watch(chat.name) as events:
        chat.append(say("Hello"))
        chat.close()
        assert next(events).kind == "foreign_file"
    assert (folder / "recent.foreign-1.json").read_text() == '["mine"]'
    assert recent_json(daemon, chat.name) == [say("Hello")]


def test_missing_and_outdated_files_are_rebuilt_after_a_kill(start_daemon):
    daemon = start_daemon()
    with Client(daemon.socket) as client:
        for name in ("missing", "behind"):
            client.conversation(name).append(say("one"))
            client.conversation(name).close()
        client.conversation("behind").append(say("two", "assistant"))
    daemon.kill()
    shutil.rmtree(daemon.data / "conversations/missing")
    daemon.start()
    eventually(lambda: recent_json(daemon, "missing") == [say("one")])
    eventually(lambda: recent_json(daemon, "behind") == [say("one"), say("two", "assistant")])
