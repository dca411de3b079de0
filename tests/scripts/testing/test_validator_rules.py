"""Each provider's rules: a history that passes as its own context, and a change to it that must not."""

import pytest

from recentd.scripts.testing.validator import Validator, request_faults
from tests.support.shapes import Anthropic, Chat, assistant, system, user

GO, DONE = user("Go."), assistant("Done.")


def block(kind, **fields):
    return {"type": kind, **fields}


def check(history, context, fault):
    assert Validator(history).faults(history) == []
    assert fault in " ".join(Validator(history).faults(context))


def use(id="t", **fields):
    return block("tool_use", id=id, name="look", input={}, **fields)


def result(content="1", **fields):
    return block("tool_result", tool_use_id="t", content=content, **fields)


SEARCH = block("server_tool_use", id="s", name="web_search", input={})
FOUND = assistant([block("web_search_tool_result", tool_use_id="s", content=[])])
MIXED = [GO, assistant([SEARCH, use()]), user([result()]), FOUND]
BY_PROGRAM = use(caller=block("code_execution_20250825", tool_id="s"))
PROGRAMMED = [GO, assistant([SEARCH, BY_PROGRAM]), user([result("word " * 900)]), FOUND]
RUNNING = [GO, assistant([use()]), user([result(status="running")]), DONE, user([result()])]
REMOVAL = system([block("tool_removal", tool=block("tool_reference", name="rm"))])
LOADED = [GO, assistant([use()]), user([result([block("tool_reference", tool_name="rm")])])]
MARKED = user([block("text", text="Go.", cache_control=block("ephemeral"))])
PICTURE = Anthropic.picture


@pytest.mark.parametrize(
    ("history", "context", "fault"),
    [
        (MIXED, [GO, FOUND], "server result for s follows no call"),
        (MIXED, [*MIXED[:2], user([result(), block("text", text="Recalled.")])], "server call s has no result"),
        ([GO, assistant([SEARCH])], [GO, assistant([SEARCH]), GO], "server call s has no result"),
        (PROGRAMMED, [*PROGRAMMED[:2], user([result("word")])], "a program reads"),
        (PROGRAMMED, [GO, assistant([BY_PROGRAM])], "program s, which is not running"),
        (RUNNING, [*RUNNING[:2], user([result()]), *RUNNING[3:]], "follows no call"),
        (RUNNING, [*RUNNING[:2], user([result(status="failed", is_error=True)])], "both `status`"),
        ([GO, REMOVAL, DONE], [GO, DONE], "the tool rm is not as the history left it"),
        ([GO, REMOVAL, DONE], [GO, DONE, REMOVAL], "does not follow a user's"),
        ([GO, REMOVAL, DONE], [GO, REMOVAL, GO], "follows a system message"),
        ([*LOADED, REMOVAL], [GO, REMOVAL, *LOADED[1:]], "the tool rm"),
        (LOADED, [*LOADED[:2], user([result("[masked]")])], "the tool rm"),
        ([GO, assistant([block("compaction", content="So far.")])], [GO], "compaction"),
        ([MARKED] * 4, [MARKED] * 5, "5 cache marks"),
        ([user([PICTURE] * 100)], [user([PICTURE] * 100), assistant([use()]), user([result([PICTURE])])], "101 images"),
        ([user([PICTURE])], [user([block("image", source=block("base64", data="QU […] JD"))])], "data is cut"),
    ],
)
def test_anthropic(history, context, fault):
    check(history, context, fault)


def call(**fields):
    return block("function_call", call_id="c", name="look", arguments="{}") | fields


def output(text="1"):
    return block("function_call_output", call_id="c", output=text)


def tools(**change):
    return block("configuration_update", tools=change)


PROGRAM = [
    GO,
    block("program", call_id="p", code="look()"),
    call(caller=block("program", caller_id="p")),
    output("word " * 900),
    block("program_output", call_id="p", result="1"),
]
LATER = [GO, call(**{"async": True}), DONE, GO]
ASK, YES = block("mcp_approval_request", id="r"), block("mcp_approval_response", approval_request_id="r", approve=True)
THOUGHT = block("reasoning", summary=[])
RM = [block("function", name="rm")]
EFFORT = block("configuration_update", reasoning={"effort": "low"})
SEALED = block("compaction", encrypted_content="c2VhbA")
SOUND = block("input_audio", audio_url="data:audio/wav;base64,QUJD")
SPOKEN = user([block("input_text", text="Go.")])


@pytest.mark.parametrize(
    ("history", "context", "fault"),
    [
        (PROGRAM, [*PROGRAM[:3], output()], "a program reads"),
        (PROGRAM, [GO, *PROGRAM[2:4]], "names the program p"),
        (PROGRAM, [GO, PROGRAM[4]], "names the program p"),
        (LATER, [*LATER[:2], output("[interrupted]"), *LATER[2:]], "closed while it was running"),
        ([*LATER, output()], [GO, output()], "follows no call"),
        ([GO, THOUGHT], [GO, THOUGHT, GO], "lacks the item"),
        ([GO, ASK, GO, YES], [GO, YES], "follows no request"),
        ([GO, ASK], [GO, ASK, GO], "has no response"),
        ([GO, call(), output()], [GO, call(type="custom_tool_call"), output()], "wrong type"),
        ([GO, EFFORT], [GO], "reasoning.effort"),
        ([GO, tools(add=RM), tools(remove=RM)], [GO, tools(add=RM)], "the tool rm"),
        ([GO, tools(replace=[])], [GO], "the list of tools"),
        ([GO, block("additional_tools", role="developer", tools=RM)], [GO], "the tool rm"),
        ([SEALED, GO], [GO], "compaction"),
        ([GO, {"id": "fc_1"}, output()], [GO, output()], "follows no call"),
        ([user([SOUND])], [user([block("text", text="Go."), SOUND])], "two shapes"),
        ([SPOKEN], [user([block("text", text="Go.")])], "type of chat completions"),
        ([SPOKEN], [GO, SPOKEN | {"role": "assistant"}], "other role"),
    ],
)
def test_responses(history, context, fault):
    check(history, context, fault)


@pytest.mark.parametrize("history", [PROGRAM, PROGRAMMED])
def test_a_result_that_only_a_program_reads_costs_nothing(history):
    assert Validator(history).faults(history, 100) == []


def test_only_changes_that_were_sent_and_not_compacted_must_last():
    assert Validator([GO, EFFORT]).faults([GO], sent=1) == []
    assert Validator([GO, EFFORT, SEALED]).faults([SEALED, GO]) == []


def content(role, *parts):
    return {"role": role, "parts": list(parts)}


SAY = content("user", {"text": "Go."})
LOOK = {"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "c2ln"}
SEEN = {"function_response": {"name": "look", "response": {}}}
GEMINI = [SAY, content("model", LOOK, LOOK), content("user", SEEN, SEEN)]


@pytest.mark.parametrize(
    ("context", "fault"),
    [
        ([GO], "not in Gemini's shape"),
        ([SAY, content("assistant", {"text": "Yes."})], "role"),
        ([content("user")], "no parts"),
        ([content("user", {"text": ""})], "text part is empty"),
        ([SAY, GEMINI[2]], "follows no call"),
        ([*GEMINI[:2], content("user", SEEN), content("user", SEEN)], "no result in the message after it"),
        ([SAY, content("model", {"text": "Yes."}), GEMINI[1]], "follows neither"),
        ([SAY, content("model", LOOK | {"thoughtSignature": None})], "thought signature"),
        ([SAY, content("model", {"functionCall": {"name": "look", "args": "cut"}})], "arguments are not an object"),
        ([*GEMINI[:2], content("user", {"functionResponse": {"name": "look", "response": "cut"}})], "not an object"),
    ],
)
def test_gemini(context, fault):
    check(GEMINI, context, fault)


def tool_result(*blocks):
    return user([{"toolResult": {"toolUseId": "t", "content": list(blocks)}}])


BEDROCK = [
    user([{"text": "Go."}]),
    assistant([{"toolUse": {"toolUseId": "t", "name": "look", "input": {}}}]),
    tool_result({"text": "1"}),
]


@pytest.mark.parametrize(
    ("context", "fault"),
    [
        ([GO], "not in Bedrock's shape"),
        ([BEDROCK[0]] * 2, "do not alternate"),
        ([user([{"text": " "}])], "text block is empty"),
        ([BEDROCK[2]], "follows no call"),
        ([*BEDROCK[:2], BEDROCK[0]], "call t has no result"),
        ([*BEDROCK[:2], tool_result(block("text", text="1"))], "Bedrock's blocks"),
        ([BEDROCK[0], assistant([{"toolUse": {"toolUseId": "t", "input": "cut"}}])], "not an object"),
        ([user([{"document": {"source": {"bytes": "QUJD"}}}])], "no text beside it"),
        ([user([{"text": "Go."}, *[{"cachePoint": {"type": "default"}}] * 5])], "5 cache points"),
    ],
)
def test_bedrock(context, fault):
    check(BEDROCK, context, fault)


def tool(*parts):
    return {"role": "tool", "content": list(parts)}


CALL_PART = block("tool-call", toolCallId="t", toolName="look", input={})
RESULT_PART = block("tool-result", toolCallId="t", toolName="look", output=block("text", value="1"))
APPROVAL = tool(block("tool-approval-response", approvalId="a", approved=True))
ASKING = assistant([CALL_PART, block("tool-approval-request", approvalId="a", toolCallId="t")])
VERCEL = [GO, ASKING, APPROVAL, tool(RESULT_PART), assistant([CALL_PART | {"providerExecuted": True}, RESULT_PART]), GO]


@pytest.mark.parametrize(
    ("context", "fault"),
    [
        ([GO, tool(RESULT_PART)], "follows no call"),
        ([GO, ASKING, GO], "call t has no result"),
        ([GO, APPROVAL], "follows no request"),
        ([GO, ASKING, tool(RESULT_PART, block("text", text="More."))], "more than results"),
        ([GO, ASKING, tool(RESULT_PART | {"output": "cut"})], "not of its type"),
        ([GO, ASKING, tool(RESULT_PART | {"toolName": ""})], "does not name its tool"),
        ([user([block("image_url", image_url={"url": "QUJD"})])], "not text, an image or a file"),
    ],
)
def test_vercel(context, fault):
    check(VERCEL, context, fault)


def named(name):
    return {"role": "tool", "content": "1", "tool_name": name}


CALLS = assistant("", tool_calls=[{"function": {"name": name, "arguments": {}}} for name in "ab"])
OLLAMA = [user("", images=["QUJD"]), CALLS, named("b"), {"role": "tool", "content": "1"}, DONE]


@pytest.mark.parametrize(
    ("context", "fault"),
    [
        ([GO, CALLS, named("b"), DONE], "call a has no result"),
        ([GO, CALLS, named("c")], "follows no call"),
        ([user([block("text", text="Go.")])], "not text"),
        ([GO, *Chat().reply(None, [("a", {})])], "not an object"),
        ([user("Go.", images=["QU […] JD"])], "data is cut"),
    ],
)
def test_ollama(context, fault):
    check(OLLAMA, context, fault)


@pytest.mark.parametrize(
    ("api", "messages", "fault"),
    [
        ("openai", [GO, *Chat().reply(None, [("a", {})])], "call a has no result"),
        ("openai", [content("model")], "role is unknown"),
        ("openai", [SPOKEN], "type is unknown"),
        ("openai", [user(None)], "content is missing"),
        ("responses", [GO, call(), GO], "call c has no result"),
        ("responses", [GO, THOUGHT], "lacks the item"),
        ("responses", [GO, ASK], "has no response"),
        ("responses", [GO, DONE | {"id": "m"}, DONE | {"id": "m"}], "used twice"),
        ("anthropic", [system(), GO], "first message"),
        ("anthropic", [GO, named("a")], "role is unknown"),
        ("anthropic", [user("Go.", name="me")], "Extra inputs"),
        ("anthropic", [user(" ")], "content is empty"),
        ("anthropic", [SPOKEN], "type is unknown"),
        ("anthropic", [GO, assistant([use("a b")])], "characters"),
        ("anthropic", [*RUNNING[:3], *RUNNING[1:3]], "used twice"),
        ("anthropic", [MARKED] * 4, "5 cache marks"),
    ],
)
def test_whole_requests(api, messages, fault):
    assert fault in " ".join(request_faults(api, {"messages": messages, "system": MARKED["content"]}))


def test_a_request_may_do_what_only_other_providers_refuse():
    assert not list(request_faults("openai", {"messages": [assistant(""), user("")]}))
    assert not list(request_faults("responses", {"input": [call(arguments="{"), GO, output()]}))
    assert not list(request_faults("anthropic", {"messages": [GO, system([]) | {"output_config": {"effort": "low"}}]}))
