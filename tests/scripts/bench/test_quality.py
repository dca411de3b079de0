import json
import re

from click.testing import CliRunner

from recentd.scripts.bench.quality.command import quality_command
from recentd.scripts.bench.quality.measure import sliding_window
from tests.support.stored_chat import call, result, small_talk, user


def test_the_sliding_window_keeps_the_system_prompt_and_the_newest_that_fit():
    assert sliding_window([40, 10, 30, 20, 20], system=1, budget=100) == [0, 3, 4]


def test_the_benchmark_tells_recentd_from_a_sliding_window(tmp_path):
    messages = [user("Hello"), call(path="a/b/plan.yaml"), result("booking QX7P2M"), *small_talk(61)]
    messages += [call(booking="QX7P2M", path="a/b/plan.yaml", unseen="ZZ9999")]
    (tmp_path / "agent.jsonl").write_text(json.dumps({"id": "a", "messages": messages}))
    said = ["Hello", "My parrot is called Biscuit.", *(message["content"] for message in small_talk(60)), "Goodbye"]
    conversation = {
        "speaker_a": "A",
        "speaker_b": "B",
        "session_1_date_time": "1:56 pm on 8 May, 2023",
        "session_1": [
            {"speaker": "AB"[at % 2], "dia_id": f"D1:{at + 1}", "text": text} for at, text in enumerate(said)
        ],
    }
    questions = [
        {"question": "What is the parrot called?", "evidence": ["D1:2"], "category": 4},
        {"question": "Which pet?", "evidence": ["D1:2; D1:63"], "category": 1},
        {"question": "How did it end?", "evidence": ["D1:63"], "category": 4},
        {"question": "What is the cat called?", "evidence": ["D1:2"], "category": 5},
    ]
    (tmp_path / "locomo.json").write_text(json.dumps([{"conversation": conversation, "qa": questions}]))

    arguments = ["--agent", tmp_path / "agent.jsonl", 600, "--locomo", tmp_path / "locomo.json", 600]
    arguments += ["--quotations", tmp_path / "agent.jsonl"]
    output = CliRunner().invoke(quality_command, list(map(str, arguments)), catch_exceptions=False).output
    assert re.search(r"Paths, ids and dates +2 +0\.0% +100\.0%", output), output
    assert re.search(r"evidence +3 +33\.3% +66\.7%", output), output
    assert re.search(r"evidence +3 +0\.0% +\d\d+\.\d%", output), output
    assert re.search(r"agent.jsonl: ([1-9]\d*) of \1 quotations", output), output


def test_a_file_of_another_shape_is_refused_by_name(tmp_path):
    (tmp_path / "other.json").write_text('{"messages": []}')
    outcome = CliRunner().invoke(quality_command, ["--locomo", str(tmp_path / "other.json"), "4000"])
    assert outcome.exit_code == 1
    assert "other.json is not in LoCoMo's published shape" in outcome.output
