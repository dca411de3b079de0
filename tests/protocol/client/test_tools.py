import json
import random
import re

import pytest

from recentd.protocol import HISTORY_TOOL_NAMES, history_tools


def call_and_answer(chat, name, **arguments):
    """Plays one tool round as an agent would. The result must reach the model unclipped."""
    call = {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    chat.append({"role": "assistant", "content": None, "tool_calls": [call]})
    result = {"role": "tool", "tool_call_id": "c1", "content": chat.run_tool(name, json.dumps(arguments))}
    assert chat.turn(result).messages[-1] == result
    return result["content"]


def test_the_three_forms_define_the_same_tools():
    chat = {tool["function"]["name"]: tool["function"]["parameters"] for tool in history_tools("chat")}
    assert chat == {tool["name"]: tool["parameters"] for tool in history_tools("responses")}
    assert chat == {tool["name"]: tool["input_schema"] for tool in history_tools("anthropic")}
    assert chat.keys() == HISTORY_TOOL_NAMES


@pytest.mark.parametrize("alphabet", ["abc de", "ABCxyz0189+/", "漢字鬱龘𠮷😀"])
def test_a_clipped_message_can_be_read_in_full_in_pages_that_are_not_clipped(chat, alphabet):
    text = "".join(random.Random(0).choices(alphabet, k=5_000))
    chat.configure(budget=1_200)
    chat.append({"role": "user", "content": "Read this. " * 300}, {"role": "assistant", "content": "Go on."})
    assert text not in chat.turn({"role": "user", "content": text}).messages[-1]["content"]
    pages, offset = [], 0
    while offset is not None:
        _, page, *more = call_and_answer(chat, "read_message", seq=3, offset=offset).split("\n")
        pages.append(page)
        offset = int(re.search(r"offset (\d+)", more[0])[1]) if more else None
    assert "".join(pages) == text


def test_a_search_shows_the_match_inside_a_long_message_and_never_finds_itself(chat):
    chat.configure(budget=2_000)
    chat.append({"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."})
    chat.append({"role": "user", "content": "filler " * 3_000 + "the locker code is 4711 " + "filler " * 3_000})
    for _ in range(2):
        found = call_and_answer(chat, "search_history", query="locker code")
        assert "4711" in found
        assert re.findall(r"\[seq (\d+),", found) == ["3"]


@pytest.mark.parametrize(
    ("tool", "arguments", "problem"),
    [
        ("read_message", '{"seq": 1', "truncated"),
        ("read_message", {"seq": "first"}, "seq"),
        ("read_message", {"seq": 9}, "no message 9"),
        ("read_message", {"seq": 1, "offset": 99}, "only 2 characters"),
        ("search_history", {}, "query"),
        ("other", {}, "no tool"),
    ],
)
def test_a_models_mistake_is_explained_to_it(chat, tool, arguments, problem):
    chat.append({"role": "user", "content": "Hi"})
    assert re.match(f"Error: .*{problem}", chat.run_tool(tool, arguments))
