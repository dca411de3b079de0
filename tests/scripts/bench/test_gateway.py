"""The gateway's part of `recentd compare`, for a moment. No figure is judged."""

import json

from recentd.scripts.cli.entry import run


def test_without_litellm_it_measures_the_gateway_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    brief = ["--seconds", "0.05", "--rounds", "1", "--scale", "0.01", "--out", str(tmp_path)]
    assert run(["compare", "--only", "gateway", *brief]) == 0
    *ratios, first_byte, memory = json.loads((tmp_path / "compare.json").read_text())["parts"]["gateway"]
    assert ["needs litellm" in figure["note"] and "met" not in figure for figure in ratios] == [True] * 4
    assert first_byte["met"] == (first_byte["value"] <= 10)
    assert memory["measure"] == "memory with 5 streams open"
