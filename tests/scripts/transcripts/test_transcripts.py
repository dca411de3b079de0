import json

import pytest
from langchain_core import messages as lc

from recentd.protocol import MemoEntry
from recentd.scripts.transcripts import Transcript, Unreadable, neko, read_transcripts
from tests.scripts.cli.conftest import dialogue

HI, HELLO = {"role": "user", "content": "你好\u2028there"}, {"role": "assistant", "content": "Hello", "mine": [1]}
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"q": "猫"}'}}


def read(*paths, source="auto"):
    return list(read_transcripts(paths, source))


def entry(kind, content):
    return {"type": kind, "data": {"content": content}}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([HI, HELLO]),
        json.dumps([HI, HELLO], ensure_ascii=False),
        json.dumps({"model": "m", "messages": [HI, HELLO], "times": None}, indent=2),
        json.dumps([{"messages": [HI, HELLO]}]),
        "\ufeff\r\n" + json.dumps([HI, HELLO], indent=1).replace("\n", "\r\n") + "\r\n\r\n",
        f"{json.dumps(HI)}\n\n{json.dumps(HELLO)}\n",
        f"{json.dumps(HI, indent=1)}\n{json.dumps(HELLO, indent=1)}\n",
    ],
)
def test_every_layout_of_one_conversation_reads_the_same(file, text):
    assert read(file(text)) == [Transcript("chat", [HI, HELLO])]


def test_json_lines_are_named_by_their_id_or_by_the_file(file):
    path = file([HI], "\r\n", {"id": 7, "messages": [HI], "times": ["2026-01-02T03:04:05Z"]}, "\ufeff", [HELLO])
    assert read(path) == [
        Transcript("chat", [HI]),
        Transcript("7", [HI], ["2026-01-02T03:04:05Z"]),
        Transcript("chat-3", [HELLO]),
    ]


def test_an_anthropic_request_keeps_its_system_prompt(file):
    [transcript] = read(file({"system": "Be brief.", "messages": [HI], "times": ["2026-01-02"]}))
    assert transcript.messages == [{"role": "system", "content": "Be brief."}, HI]
    assert transcript.times == ["2026-01-02"] * 2


def test_half_an_emoji_is_replaced_as_the_client_would(file):
    assert read(file([{"role": "user", "content": "a\ud83d"}]))[0].messages[0]["content"] == "a\ufffd"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        (["\n"], "it holds no conversation"),
        ([[HI], "\n", '[{"role": "user",\n', [HI]], "line 3, column 18: not valid JSON (it ends too early)"),
        (['[\n{"role": "user"},\n{"role" "user"}]'], "line 3, column 9: not valid JSON"),
        ([[HI], b'[{"role": "user", "content": "caf\xe9"}]'], "line 2: not UTF-8"),
        ([[HI], [HI, {"role": "robot"}]], "line 2, message at index 1: `role` must be one of"),
        ([HI, "\n", {"role": "robot"}], "line 3: `role` must be one of"),
        ([[HI, "Hello"]], "message at index 1: a message must be an object"),
        ([[{"type": "human", "data": {}}]], "index 0: an entry of type `human` needs `data.content`"),
        ([{"chats": []}], "line 1: a message needs a `role`"),
        ([{"messages": {}}], "line 1: expected an array of messages"),
        ([[HI | {"n": float("nan")}]], "index 0: JSON cannot hold nan"),
        ([[HI | {"n": 2**70}]], "does not fit in 64 bits"),
        (["[" * 100_000], "nested too deeply"),
        ([{"messages": [HI], "times": []}], "`times` has 0 entries for 1 messages"),
        ([{"messages": [HI], "times": ["01/02/2026"]}], "times[0] is not an ISO 8601 time"),
        ([{"messages": [HI], "pins": [2]}], "`pins` must be"),
        ([{"messages": [HI], "memos": [{"covered": 2, "text": "x"}]}], "`memos[0].covered` must be from 0 to 1"),
        ([{"messages": [HI], "policy": {"bugdet": 1}}], "did you mean 'budget'"),
        ([{"messages": [HI], "id": "x" * 1_001}], "1 to 1,000 characters"),
    ],
)
def test_an_unreadable_file_is_named_with_the_place_and_the_cause(file, values, complaint):
    path = file(*values)
    with pytest.raises(Unreadable) as error:
        read(path)
    assert str(error.value).startswith(f"{path}: ")
    assert complaint in str(error.value)


@pytest.mark.parametrize("prefix", ["先前对话的备忘录: ", "Memo from prior conversations: ", "以前の会話のメモ: "])
def test_nekos_leading_system_entry_is_a_memo(file, prefix):
    parts = [{"type": "text", "text": "Hi"}]
    [transcript] = read(file([entry("system", prefix + "Likes tea."), entry("human", parts), entry("system", "Later")]))
    assert transcript.memos == [MemoEntry(0, "Likes tea.")]
    assert transcript.messages == [{"role": "user", "content": parts}, {"role": "system", "content": "Later"}]


def test_a_memory_folder_gives_one_conversation_for_each_character(file, tmp_path):
    file([entry("system", "Notiz: mag Tee."), entry("human", "Hallo")], name="小八/recent.json")
    file({"facts": []}, name="小八/facts.json")
    file({"updated": 1}, name="小八/recent_meta.json")
    file([entry("ai", "Hi")], name="recent_Old.json")
    first = Transcript("小八", [{"role": "user", "content": "Hallo"}], memos=[MemoEntry(0, "Notiz: mag Tee.")])
    assert read(tmp_path) == [first, Transcript("Old", [{"role": "assistant", "content": "Hi"}])]
    assert read(tmp_path / "小八") == [first]


def test_langchains_leading_system_entry_is_a_prompt_and_its_calls_keep_their_results(file):
    blocks = [{"type": "text", "text": "Looking."}, {"type": "tool_use", "id": "c1", "name": "find", "input": {}}]
    history = [
        lc.SystemMessage("Be brief."),
        lc.HumanMessage("Find it", name="kim"),
        lc.AIMessage(blocks, tool_calls=[{"id": "c1", "name": "find", "args": {"q": "猫"}}]),
        lc.ToolMessage("Here", tool_call_id="c1"),
    ]
    path = file(lc.messages_to_dict(history), name="recent_chat.json")
    assert read(path)[0].messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Find it", "name": "kim"},
        {"role": "assistant", "content": blocks[:1], "tool_calls": [CALL]},
        {"role": "tool", "content": "Here", "tool_call_id": "c1"},
    ]
    assert read(path, source="neko")[0].memos == [MemoEntry(0, "Be brief.")]


def test_a_system_prompt_and_tool_calls_survive_nekos_format(file):
    messages = [
        {"role": "system", "content": "Be brief."},
        HI,
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "content": "Here", "tool_call_id": "c1"},
    ]
    entries = neko.to_recent(Transcript("c", messages))
    assert read(file(entries, name="c/recent.json")) == [Transcript("c", messages)]
    assert lc.messages_from_dict(entries)[3].tool_calls[0]["args"] == {"q": "猫"}


def test_nekos_format_holds_the_newest_memo_and_what_follows_it():
    messages = dialogue(6)
    entries = neko.to_recent(Transcript("c", messages, memos=[MemoEntry(2, "old"), MemoEntry(5, "喜欢茶")]))
    assert entries == [entry("system", "先前对话的备忘录: 喜欢茶"), entry("ai", messages[5]["content"])]
