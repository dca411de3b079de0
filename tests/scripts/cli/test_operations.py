import shutil
import socket
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from recentd.actors.config import StartupError
from recentd.protocol import Client
from recentd.scripts.cli.connect import listing
from recentd.scripts.cli.prune import delete_if_unchanged
from tests.scripts.cli.conftest import COMMAND, dialogue
from tests.support.live_chats import history


def test_a_backup_of_a_running_daemon_restores_in_an_empty_folder(recentd, start_daemon, tmp_path):
    daemon = start_daemon()
    with Client(daemon.socket) as client:
        chat = client.conversation("kept")
        chat.append(dialogue(40))
        chat.compact()
        before = chat.context().messages
        recentd("backup", tmp_path / "copy.db", on=daemon)
        assert "File exists" in recentd("backup", tmp_path / "copy.db", on=daemon, status=1).err
        chat.delete()

        (tmp_path / "restored").mkdir()
        shutil.copy(tmp_path / "copy.db", tmp_path / "restored/recentd.db")
        daemon.restart(data=tmp_path / "restored")
        assert history(chat) == dialogue(40)
        assert chat.context().messages == before
        assert chat.search("warehouse 35")[0].seq in (6, 36)


def test_prune_deletes_only_what_is_old_enough_and_only_when_told(recentd, client, name):
    for each in ("a1", "a2", "b"):
        client.conversation(name + each).append(dialogue(3))
    prune = ("prune", "--prefix", name + "a", "--older-than")
    assert "Deleted 0 conversations" in recentd(*prune, "1d", "--yes").out
    assert f"{name}a2\nWould delete 2 conversations with 6 messages" in recentd(*prune, "0s", "--dry-run", "--yes").out
    assert "--yes" in recentd(*prune, "0s", status=1).err
    for age in ("30", "6m", "-1d"):
        assert "a number and a unit" in recentd(*prune, age, "--yes", status=2).err
    assert len(client.list(name)) == 3
    assert "Deleted 2 conversations" in recentd(*prune, "0s", "--yes").out
    assert client.list(name) == [name + "b"]


@pytest.mark.parametrize("changed", [dialogue(3), [*dialogue(1), {"role": "assistant", "content": "Regenerated."}]])
def test_prune_spares_a_conversation_that_changed_after_it_was_listed(client, chat, changed):
    chat.append(dialogue(2))
    listed = listing(client, chat.name)
    chat.sync(changed)
    assert not delete_if_unchanged(client, listed)
    assert history(chat) == changed


def test_metrics_count_what_happened_and_name_no_conversation(start_daemon):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        with pytest.raises(StartupError, match=rf"^recentd: cannot serve metrics on 127.0.0.1:{port}: [\w ]+$"):
            start_daemon(metrics_port=port)
    daemon = start_daemon(metrics_port=port)
    with Client(daemon.socket) as client:
        client.conversation("private-name").append(dialogue(3))
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["recentd_messages_total",] == 3
    assert values["recentd_live_conversations",] == values["recentd_breaker_state", "closed"] == 1
    assert "private-name" not in text
    assert daemon.stop() == 0


def test_a_daemon_process_ignores_its_callers_variables_and_leaves_nothing(start_daemon, monkeypatch):
    monkeypatch.setenv("RECENTD_BUDGET", "777")
    daemon = start_daemon()
    with Client(daemon.socket) as client:
        assert client.conversation("c").turn(dialogue(1)).budget == 32_000
    daemon.close()
    assert not daemon.running
    assert not daemon.folder.exists()


@pytest.mark.parametrize("arguments", [["serve", "--budget", "many"], ["serve", "--bugdet", "1"], ["serv"]])
def test_a_bad_command_line_is_one_line(arguments):
    result = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_status_loads_none_of_the_daemons_libraries():
    code = "import sys, recentd.scripts.cli.status; print({'trio', 'httpx', 'tiktoken'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_commands_use_the_socket_of_the_daemons_own_file(recentd, file, daemon, chat, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # so that the default socket is nobody's
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    chat.append(dialogue(1))
    config = file(f'socket = "{daemon.socket}"', name="recentd.toml")
    assert chat.name in recentd("list", "--config", config, on=None).out
    monkeypatch.setenv("RECENTD_CONFIG", str(config))
    assert chat.name in recentd("prune", "--older-than", "0s", "--dry-run", on=None).out
    assert "need a path" in recentd("list", "--socket", "", on=None, status=2).err
    config.write_text('sockte = "elsewhere"')
    assert "did you mean 'socket'?" in recentd("list", on=None, status=1).err
    assert chat.name in recentd("list").out
