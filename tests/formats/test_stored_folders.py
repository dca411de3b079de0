"""A store of every released format opens whole, and goes on working."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from recentd.protocol import Client
from recentd.storage.sqlite.backup import backup
from tests.formats.sample import KEYED, contents


@pytest.mark.parametrize("form", ["folder", "backup", "postgres"])
@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("v*")), ids=lambda folder: folder.name)
def test_a_stored_folder_opens_whole(folder, form, start_daemon, tmp_path, request):
    expected = json.loads((folder / ("postgres.json" if form == "postgres" else "contents.json")).read_bytes())
    data, options = tmp_path / "data", {}
    if form == "postgres":
        options["store"] = url = request.getfixturevalue("postgres_url")
        request.getfixturevalue("postgres").sql(gzip.decompress((folder / "postgres.sql.gz").read_bytes()), url)
    elif form == "backup":
        data.mkdir()
        backup(shutil.copytree(folder / "data", tmp_path / "old") / "recentd.db", data / "recentd.db")
    else:
        shutil.copytree(folder / "data", data)
    with Client(start_daemon(data=data, **options).socket) as client:
        found = contents(client)
        for name, stored in expected.items():  # a job's record may have gained fields since
            jobs = zip(found[name]["jobs"], stored["jobs"], strict=True)
            found[name]["jobs"] = [{field: job[field] for field in then} for job, then in jobs]
        assert found == expected
        assert client.conversation("Team/账单").append(KEYED, key="first") == 1

        incident, question = client.conversation("incident"), {"role": "user", "content": "Anything left to do?"}
        assert incident.turn(question).messages == [*expected["incident"]["context"], question]
        incident.close()
    assert json.loads((data / "conversations/incident/recent.json").read_bytes())[-1] == question
    assert not list(data.rglob("recent.foreign*"))
