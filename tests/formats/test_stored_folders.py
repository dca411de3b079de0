"""A data folder of every format version opens whole, and goes on working."""

import json
import shutil
from pathlib import Path

import pytest

from recentd.protocol import Client
from recentd.storage.schema import VERSION
from tests.formats.sample import KEYED, contents


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_folder_opens_whole(version, start_daemon, tmp_path):
    folder = Path(__file__).with_name(f"v{version}")
    expected = json.loads((folder / "contents.json").read_text(encoding="utf-8"))
    data = shutil.copytree(folder / "data", tmp_path / "data")
    with Client(start_daemon(data=data).socket) as client:
        assert contents(client) == expected
        assert client.conversation("Team/账单").append(KEYED, key="first") == 1

        incident, question = client.conversation("incident"), {"role": "user", "content": "Anything left to do?"}
        assert incident.turn(question).messages == [*expected["incident"]["context"], question]
        incident.close()
    assert json.loads((data / "conversations/incident/recent.json").read_bytes())[-1] == question
    assert not list(data.rglob("recent.foreign*"))
