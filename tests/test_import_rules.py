"""Which folder may import which. Function-level imports count too."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OURS = {"actors", "protocol", "scripts", "storage"}
IMPURE = {"trio", "anyio", "asyncio", "threading", "httpx", "socket", "sqlite3", "os", "pathlib", "time", "random"}
PURE_PARTS = (
    "recentd.actors.compaction",
    "recentd.protocol",
    "recentd.storage.records",
    "recentd.storage.search.found",
)


def imports(folder):
    """(file, dotted name) for everything that the folder imports."""
    found = []
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found += [(str(path.relative_to(ROOT)), alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import, which these rules cannot follow"
                found += [(str(path.relative_to(ROOT)), f"{node.module}.{alias.name}") for alias in node.names]
    assert found
    return found


def loaded_by(statement):
    """The modules that a new interpreter has loaded after the statement."""
    code = f"import sys; {statement}; print(*sys.modules)"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("protocol", {"protocol"}),
        ("storage", {"protocol", "storage"}),
        ("actors", {"protocol", "storage", "actors"}),
        ("scripts", OURS),
    ],
)
def test_imports_point_one_way(folder, allowed):
    parts = [(file, name.split(".")) for file, name in imports(folder)]
    assert [(file, name) for file, name in parts if name[0] == "recentd" and name[1] not in allowed] == []
    assert [(file, name) for file, name in parts if name[0] in OURS | {"tests"}] == []


def test_storage_is_blocking_code():
    assert [found for found in imports("storage") if found[1].split(".")[0] in {"trio", "anyio", "asyncio"}] == []


def test_compaction_has_no_trio_no_io_and_no_clock():
    found = imports("actors/compaction")
    assert [(file, name) for file, name in found if name.split(".")[0] in IMPURE] == []
    assert [
        (file, name) for file, name in found if name.startswith("recentd") and not name.startswith(PURE_PARTS)
    ] == []


def test_servers_reach_the_actors_only_through_the_router():
    allowed = {"servers", "router", "runtime", "config", "llm"}
    found = [(file, name) for file, name in imports("actors/servers") if name.startswith("recentd.actors.")]
    assert [(file, name) for file, name in found if name.split(".")[2] not in allowed] == []


def test_reading_transcripts_needs_no_langchain():
    assert [name for name in loaded_by("import recentd.scripts.transcripts") if name.startswith("langchain")] == []


def test_importing_the_client_loads_nothing_of_the_daemon():
    loaded = loaded_by("from recentd.protocol import AsyncClient, Client")
    assert {"tiktoken", "httpx", "trio", "recentd.actors", "recentd.storage"} & set(loaded) == set()
