import json

import pytest

from recentd.scripts.transcripts import Unreadable, read_transcripts
from recentd.scripts.transcripts.draft import BOOKKEEPING, FILES, OFF_BRANCH, OWN_SUMMARIES, THINKING

NOON, UNIX_NOON = "2026-03-01T12:00:00+00:00", 1_772_366_400
LATER = "2026-03-01T12:01:00+00:00"


@pytest.fixture
def read(file):
    def only(*values):
        [transcript] = read_transcripts([file(*values)])
        return transcript

    return only


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def system(content):
    return {"role": "system", "content": content}


def text(words):
    return {"type": "text", "text": words}


def use(id):
    return {"type": "tool_use", "id": id, "name": "ls", "input": {}}


def result(id):
    return {"type": "tool_result", "tool_use_id": id, "content": f"Listing {id}"}


def tool_round(id, name, arguments, output, content=None):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [assistant(content, tool_calls=[call]), {"role": "tool", "tool_call_id": id, "content": output}]


def claude_row(uuid, parent, message=None, **fields):
    links = {"uuid": uuid, "parentUuid": parent, "isSidechain": False, "timestamp": NOON}
    return {"type": message["role"] if message else "system", "message": message, **links, **fields}


def test_claude_code_joins_a_reply_and_its_parallel_results_and_leaves_a_rewound_branch(read):
    transcript = read(
        {"type": "summary", "summary": "Listing"},
        claude_row("u1", None, user("List both.")),
        claude_row("a1", "u1", assistant([use("t1")], id="m1", usage={"input_tokens": 9})),
        claude_row("a2", "a1", assistant([use("t2")], id="m1")),
        claude_row("r1", "a1", user([result("t1")])),
        claude_row("r2", "a2", user([result("t2")])),
        claude_row("u2", "r1", user("Delete them.")),
        claude_row("q1", "r1", type="attachment", attachment={"type": "queued_command", "prompt": "Keep them."}),
        claude_row("a3", "q1", assistant([text("Kept.")], id="m2"), timestamp=LATER),
        claude_row("s1", None, user("A sub-agent's task"), isSidechain=True),
    )
    assert transcript.messages == [
        user("List both."),
        assistant([use("t1"), use("t2")]),
        user([result("t1"), result("t2")]),
        user("Keep them."),
        assistant([text("Kept.")]),
    ]
    assert transcript.times == [NOON] * 4 + [LATER]
    assert transcript.skipped == {BOOKKEEPING: 1, OFF_BRANCH: 1, "messages of sub-agents": 1}


@pytest.mark.parametrize("link", ["u1", "a1", "never written"])
def test_claude_code_is_followed_across_its_own_compaction(read, link):
    transcript = read(
        claude_row("u1", None, user("Begin.")),
        claude_row("c1", None, logicalParentUuid=link),
        claude_row("c2", "c1", user("So far: begun."), isCompactSummary=True),
        claude_row("a1", "c2", assistant([text("Done.")])),
    )
    assert transcript.messages == [user("Begin."), assistant([text("Done.")])]
    assert transcript.skipped[OWN_SUMMARIES] == 1


def test_an_emoji_that_a_log_has_cut_in_half_is_replaced(read):
    assert read(claude_row("u1", None, user("Hi \ud83d"))).messages == [user("Hi \ufffd")]


def test_claude_code_keeps_replies_apart_when_a_proxy_gave_them_one_id(read):
    messages = [user("One."), assistant([text("1")]), user("Two."), assistant([text("2")])]
    ids = [{}, {"id": "m"}] * 2
    assert (
        read(*(claude_row(f"r{n}", f"r{n - 1}", one | ids[n]) for n, one in enumerate(messages))).messages == messages
    )


def item(role, words):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": words}]}


def test_codex_gives_its_items_once_and_without_the_turns_that_were_rolled_back(read):
    call = {"type": "function_call", "call_id": "c1", "name": "ls", "arguments": "{}"}
    rows = [
        ("session_meta", {"id": "s", "base_instructions": {"text": "Be careful."}}),
        ("event_msg", {"type": "user_message", "message": "List."}),
        ("response_item", item("user", "List.") | {"metadata": {"turn_id": "1"}}),
        ("response_item", item("user", "Delete.")),
        ("response_item", item("user", "<turn_aborted>Stopped.</turn_aborted>")),
        ("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
        ("response_item", call),
    ]
    transcript = read(*({"timestamp": NOON, "type": kind, "payload": payload} for kind, payload in rows))
    assert transcript.messages == [system("Be careful."), item("user", "List."), call]
    assert (transcript.times, transcript.skipped) == ([NOON] * 3, {BOOKKEEPING: 1, OFF_BRANCH: 2})
    older = read({"id": "s", "timestamp": NOON, "instructions": None}, {"record_type": "state"}, item("user", "List."))
    assert (older.messages, older.times) == ([item("user", "List.")], [NOON])


def test_pi_follows_the_last_row_and_becomes_anthropic_messages(read):
    def row(id, parent, message):
        return {"type": "message", "id": id, "parentId": parent, "timestamp": NOON, "message": message}

    def output(id):
        return {"role": "toolResult", "toolCallId": id, "content": f"Listing {id}", "isError": id == "t2"}

    calls = [{"type": "toolCall", "id": id, "name": "ls", "arguments": {}} for id in ("t1", "t2")]
    transcript = read(
        {"type": "session", "id": "s", "cwd": "/"},
        row("1", None, user("List.")),
        row("2", "1", assistant([text("No.")])),
        row("3", "1", assistant([{"type": "thinking", "thinking": "Hm."}, *calls], usage={"input": 1})),
        row("4", "3", output("t1")),
        row("5", "4", output("t2")),
        {"type": "compaction", "id": "6", "parentId": "5", "summary": "Listed."},
        row("7", "6", {"role": "bashExecution", "command": "pwd", "output": "/"}),
    )
    results = [result("t1"), result("t2") | {"is_error": True}]
    assert transcript.messages == [user("List."), assistant([use("t1"), use("t2")]), user(results), user("$ pwd\n/")]
    assert transcript.skipped == {OFF_BRANCH: 1, THINKING: 1, OWN_SUMMARIES: 1}


def test_cursor_calls_get_ids(read):
    rows = [user([text("List.")]), assistant([text("Looking."), {"type": "tool_use", "name": "ls", "input": {}}])]
    transcript = read(*({"role": row["role"], "message": {"content": row["content"]}} for row in rows))
    assert transcript.messages == [user("List."), tool_round("call_2_0", "ls", {}, "", "Looking.")[0]]


def node(parent, role, content, time=None, **fields):
    return {"parent": parent, "message": {"author": {"role": role}, "content": content, "create_time": time, **fields}}


def test_chatgpt_is_read_back_from_its_current_node(read):
    mapping = {
        "root": {"parent": None, "message": None},
        "rules": node("root", "user", {"content_type": "user_editable_context", "user_instructions": "Be brief."}),
        "ask": node("rules", "user", {"parts": [{"content_type": "image_asset_pointer"}, "Add these."]}, UNIX_NOON),
        "code": node("ask", "assistant", {"content_type": "code", "text": "1+2"}, recipient="python"),
        "output": node("code", "tool", {"content_type": "execution_output", "text": "3"}),
        "answer": node("output", "assistant", {"parts": ["Three."]}, UNIX_NOON + 60, recipient="all"),
        "retry": node("ask", "assistant", {"parts": ["Four."]}, UNIX_NOON + 120),
    }
    transcript = read([{"id": "c-1", "title": "Sums", "mapping": mapping, "current_node": "answer"}])
    tools = tool_round("call_3_0", "python", {"input": "1+2"}, "3")
    assert transcript.messages == [system("Be brief."), user("Add these."), *tools, assistant("Three.")]
    assert (transcript.id, transcript.times) == ("c-1", [NOON] * 4 + [LATER])
    assert transcript.skipped == {OFF_BRANCH: 1, FILES: 1}


def test_claude_ai_keeps_attachments_and_splits_a_reply_at_its_tools(read):
    def message(uuid, parent, sender, **fields):
        return {"uuid": uuid, "parent_message_uuid": parent, "sender": sender, "created_at": NOON, **fields}

    blocks = [text("Looking."), use(None), {"type": "tool_result", "content": [text("a.txt")]}, text("One file.")]
    messages = [
        message("1", "0", "human", text="List.", attachments=[{"file_name": "n.txt", "extracted_content": "Notes"}]),
        message("2", "1", "assistant", text="No."),
        message("3", "1", "assistant", text="", content=[{"type": "thinking", "thinking": "Hm."}, *blocks]),
    ]
    transcript = read([{"uuid": "c-1", "name": "", "chat_messages": messages}])
    tools = tool_round("call_2_0", "ls", {}, "a.txt", "Looking.")
    assert transcript.messages == [user("n.txt\nNotes\n\nList."), *tools, assistant("One file.")]
    assert (transcript.id, transcript.skipped) == ("c-1", {OFF_BRANCH: 1, THINKING: 1})


@pytest.mark.parametrize("wrap", [lambda chat: chat, lambda chat: [{"id": "c-1", "chat": chat}]])
def test_open_webui_goes_by_its_tree_and_drops_display_fields(read, wrap):
    messages = {
        "1": user("Hi", parentId=None, timestamp=UNIX_NOON, models=["m"]),
        "2": assistant("Hello", parentId="1", timestamp=UNIX_NOON + 60, done=True),
        "3": assistant("Go away", parentId="1"),
    }
    history = {"messages": messages, "currentId": "2"}
    transcript = read(wrap({"id": "c-1", "params": {"system": "Be kind."}, "history": history, "messages": []}))
    assert transcript.messages == [system("Be kind."), user("Hi"), assistant("Hello")]
    assert (transcript.id, transcript.times, transcript.skipped) == ("c-1", [NOON, NOON, LATER], {OFF_BRANCH: 1})


def test_sharegpt_pairs_a_call_with_its_observation(read):
    entries = [
        ("human", "List."),
        ("function_call", '{"name": "ls", "arguments": {}}'),
        ("observation", "a"),
        ("gpt", "a"),
    ]
    transcript = read([{"system": "Be brief.", "conversations": [{"from": who, "value": it} for who, it in entries]}])
    tools = tool_round("call_3_0", "ls", {}, "a")
    assert transcript.messages == [system("Be brief."), user("List."), *tools, assistant("a")]
    assert transcript.times is None


@pytest.mark.parametrize(
    ("date", "time"),
    [
        ("March 1, 2026 6:35pm", "2026-03-01T18:35:00"),
        ("2026-3-1 @18h 35m 07s 12ms", "2026-03-01T18:35:07"),
        ("2026-03-01@18h35m07s", "2026-03-01T18:35:07"),
        (UNIX_NOON * 1000, NOON),
        (NOON, NOON),
        ("01/03/2026", None),
    ],
)
def test_sillytavern_keeps_speakers_the_chosen_swipe_and_dates(read, date, time):
    transcript = read(
        {"user_name": "You", "character_name": "The Keeper", "chat_metadata": {}},
        {"name": "The Keeper", "is_user": False, "send_date": date, "mes": "Come in.", "swipes": ["Go.", "Come in."]},
        {"name": "System", "is_user": False, "is_system": True, "mes": "A tip"},
    )
    assert transcript.messages == [assistant("Come in.", name="The_Keeper")]
    assert transcript.times == (time and [time])
    unread = {} if time else {"times that cannot be read": 1}
    assert transcript.skipped == {"swipes that were not chosen": 1, "messages hidden from the model": 1} | unread


def test_pydantic_ai_keeps_instructions_pairs_and_times(read):
    ask = {"part_kind": "user-prompt", "content": "List.", "timestamp": NOON}
    call = {"part_kind": "tool-call", "tool_name": "ls", "args": {}, "tool_call_id": "c1"}
    transcript = read([
        {"kind": "request", "parts": [ask], "instructions": "Be brief."},
        {"kind": "response", "parts": [call], "timestamp": LATER},
        {"kind": "request", "parts": [call | {"part_kind": "tool-return", "content": "a"}]},
    ])  # fmt: skip
    assert transcript.messages == [system("Be brief."), user("List."), *tool_round("c1", "ls", {}, "a", "")]
    assert transcript.times == [NOON, NOON, LATER, LATER]


GEMINI = {"role": "user", "parts": [{"text": "Hi"}]}


@pytest.mark.parametrize(
    ("body", "messages"),
    [
        ({"instructions": "Rules", "input": [item("user", "Hi")]}, [system("Rules"), item("user", "Hi")]),
        ({"model": "m", "input": "Hi"}, [user("Hi")]),
        (
            {"systemInstruction": {"parts": [{"text": "Rules"}]}, "contents": [GEMINI]},
            [system([text("Rules")]), GEMINI],
        ),
        ({"model": "m", "config": {"system_instruction": "Rules"}, "contents": "Hi"}, [system("Rules"), GEMINI]),
        (
            {"system": [{"text": "Rules"}], "messages": [user([{"text": "Hi"}])]},
            [system([{"text": "Rules"}]), user([{"text": "Hi"}])],
        ),
        ({"system": "Rules", "prompt": [user([text("Hi")])]}, [system("Rules"), user([text("Hi")])]),
        ({"system_prompt": "Rules", "messages": [user("Hi")]}, [system("Rules"), user("Hi")]),
    ],
)
def test_a_request_body_keeps_its_system_prompt(read, body, messages):
    transcript = read(body | {"tools": [{"name": "ls"}]})
    assert (transcript.messages, transcript.skipped) == (messages, {"tool definitions": 1})


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([{"sessionId": "s", "messages": [{"id": "1", "type": "user", "content": "Hi"}]}], id="Gemini CLI"),
        pytest.param([{"messages": [{"role": "session_meta"}, user("Hi")]}], id="Hermes"),
        pytest.param([{"messages": [user([{"type": "text", "value": "Hi"}])]}], id="LLaMA-Factory parts"),
        pytest.param([[{"id": "1", "role": "user", "parts": [text("Hi")]}]], id="UIMessage"),
        pytest.param([[{"instruction": "Translate.", "input": "Hi", "output": "Hallo"}]], id="Alpaca"),
        pytest.param([{"type": "user.message", "data": {"content": "Hi"}}], id="events"),
        pytest.param([user("Hi"), {"type": "gemini", "content": "Hello"}], id="an event among messages"),
        pytest.param([{"model": "m", "input": [user("Hi")], "output": [assistant("Hello")]}], id="a logged reply"),
    ],
)
def test_any_other_file_is_refused_with_the_formats_that_are_known(read, values):
    with pytest.raises(Unreadable, match="The known formats are Claude Code, Codex, pi, ChatGPT"):
        read(*values)


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ({"mapping": {"a": {"parent": "a"}}, "current_node": "a"}, "read as ChatGPT: message 'a' is its own ancestor"),
        ({"mapping": {"a": {"parent": "b"}}, "current_node": "a"}, "refers to message 'b', which it does not hold"),
        ({"chat_messages": [{"sender": "\ud83d"}]}, "half of a surrogate pair"),
        ({"chat_messages": [{"text": "Hi"}]}, "read as Claude.ai: Object missing required field `sender`"),
        ({"conversations": [{"from": "narrator", "value": "Hi"}]}, "`from` is 'narrator'"),
        ([{"kind": "request", "parts": [{}]}], "read as pydantic-ai: the message at index 0 is malformed"),
    ],
)
def test_a_damaged_file_is_refused_with_its_format_and_the_cause(read, value, complaint):
    with pytest.raises(Unreadable, match=complaint):
        read(value)
