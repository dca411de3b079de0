"""LangChain's messages and blocks, on their way to the daemon and back."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from recentd.protocol.adapters.langchain_messages import LangChainTranslation
from tests.protocol.adapters.langchain.conftest import BUDGET, calling


def test_huge_arguments_are_clipped_in_the_providers_own_blocks_too(build):
    call = calling("fetch", words=4, note="long " * 5_000)
    block = {"type": "tool_use", "id": call.tool_calls[0]["id"], "name": "fetch", "input": call.tool_calls[0]["args"]}
    call.content = [{"type": "text", "text": "Looking."}, block]
    replies = iter([call, AIMessage("Done.")])
    agent, prompts = build(lambda messages: next(replies))
    agent.invoke({"messages": "Go"})
    shown = prompts[1][-2]
    assert shown.content == call.content[:1]
    assert 0 < len(str(shown.tool_calls[0]["args"])) < 10_000


@pytest.mark.parametrize(
    "thinking",
    [
        {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
        {"type": "reasoning", "reasoning": "Hm.", "extras": {"signature": "c2ln"}},
    ],
)
def test_signed_thinking_is_replayed_until_its_prefix_changes(build, thinking):
    content = [thinking, {"type": "text", "text": "The river is wide. " * 15}]
    agent, prompts = build(lambda messages: AIMessage(content), InMemorySaver())
    for number in range(16):
        agent.invoke({"messages": f"Question {number}"}, {"configurable": {"thread_id": "t"}})
    assert prompts[1][2].content == content
    stepped = next(prompt for prompt in prompts if prompt[1].content != "Question 0")
    assert {str(message.content) for message in stepped if message.type == "ai"} == {str(content[1:])}


@pytest.mark.parametrize("words", [5, 3_000])
def test_an_untidy_history_reaches_the_model_repaired(build, words):
    text = "word " * words
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    broken = {"name": "fetch", "args": '{"words": ' + text, "id": "broken", "error": None}
    last = calling("fetch", note=text).model_copy(update={"invalid_tool_calls": [broken]})
    history = [
        HumanMessage(["Look \ud800", image], name="ada"),
        ToolMessage("An orphan.", tool_call_id="gone"),
        calling("fetch", words=1),
        HumanMessage("Never mind."),
        last,
        ToolMessage([{"type": "text", "text": text}], tool_call_id=last.tool_calls[0]["id"]),
        ToolMessage(text, tool_call_id="broken", status="error"),
    ]
    agent, prompts = build(lambda messages: AIMessage("Done."), budget=4_000)
    agent.invoke({"messages": history})
    (prompt,) = prompts
    calls = [
        call for message in prompt if message.type == "ai" for call in message.tool_calls + message.invalid_tool_calls
    ]
    assert [call["id"] for call in calls] == [message.tool_call_id for message in prompt if message.type == "tool"]
    assert (prompt[-1].status, prompt[-1].tool_call_id) == ("error", "broken")
    assert len(str(prompt)) < 25_000


def test_a_context_that_belongs_to_another_list_is_recognised():
    mine, other = (LangChainTranslation([HumanMessage("Same."), AIMessage(text)]) for text in ("Mine.", "Other."))
    assert mine.owns([mine.sent(0), mine.sent(1)])
    assert not mine.owns([other.sent(0), other.sent(1)])


def responses_call(kind, call_id, size, standard):
    if kind == "computer_call":
        item, calls = {"action": {"type": "type", "text": "word " * size}}, []
    else:
        item = {"name": "run", "input": "word " * size}
        calls = [{"name": "run", "args": {"__arg1": item["input"]}, "id": call_id}]
    item |= {"type": kind, "id": f"item_{call_id}", "call_id": call_id}
    return AIMessage([{"type": "non_standard", "value": item} if standard else item], tool_calls=calls)


def responses_result(kind, call_id, size):
    if kind == "computer_call":
        screen = "data:image/png;base64," + "A" * 40_000
        return ToolMessage(screen, tool_call_id=call_id, additional_kwargs={"type": "computer_call_output"})
    return ToolMessage([{"type": "custom_tool_call_output", "output": "word " * size}], tool_call_id=call_id)


@pytest.mark.parametrize(("size", "budget"), [(5, 16_000), (9_000, 8_000), (9_000, 900)])
@pytest.mark.parametrize("standard", [False, True])
@pytest.mark.parametrize("kind", ["computer_call", "custom_tool_call"])
def test_a_computers_or_custom_tools_call_keeps_a_result_of_its_own_kind(build, kind, standard, size, budget):
    def item(message):
        block = message.content[0] if isinstance(message.content, list) else message.additional_kwargs
        return block.get("value", block)

    history = [
        HumanMessage("Go"),
        responses_call(kind, "interrupted", 5, standard),
        HumanMessage("Go on"),
        responses_call(kind, "answered", size, standard),
        responses_result(kind, "answered", size),
    ]
    agent, prompts = build(lambda messages: AIMessage("Done."), budget=budget)
    agent.invoke({"messages": history})
    exchange = [message for message in prompts[0] if message.type in ("ai", "tool")]
    rounds = list(zip(exchange[::2], exchange[1::2], strict=True))
    for call, result in rounds:
        assert (item(call)["type"], item(result)["type"]) == (kind, f"{kind}_output")
        assert item(call)["call_id"] == result.tool_call_id
        assert len(str(item(call))) < 5 * budget
    assert len(rounds) == 2 if size == 5 else rounds
    if kind == "computer_call":
        assert exchange[-1].content.startswith("data:image/png;base64,")
        assert "clipped" not in exchange[-1].content


def patch_call(call_id, size):
    operation = {"type": "update_file", "path": "a.py", "diff": "+ word\n" * size}
    return {"type": "apply_patch_call", "id": f"item_{call_id}", "call_id": call_id, "operation": operation}


def patch_result(call_id, size):
    return {"type": "apply_patch_call_output", "call_id": call_id, "status": "failed", "output": "word " * size}


@pytest.mark.parametrize("size", [5, 150, 9_000])
@pytest.mark.parametrize("version", ["v0", "responses/v1", "v1"])
def test_a_patch_stays_or_goes_with_its_result(build, version, size):
    def reply(*items):
        if version == "v0":
            return AIMessage("Patching.", additional_kwargs={"tool_outputs": list(items)})
        return AIMessage([{"type": "non_standard", "value": item} if version == "v1" else item for item in items])

    def items(message):
        blocks = message.content if isinstance(message.content, list) else []
        held = [block.get("value", block) for block in blocks] + message.additional_kwargs.get("tool_outputs", [])
        return [item for item in held if item["type"] != "text"]

    history = [HumanMessage("Go")]
    for number in range(6):
        history += [reply(patch_call(f"{number}", size)), HumanMessage([patch_result(f"{number}", size)])]
    history += [reply(patch_call("a", size), patch_call("interrupted", 5)), HumanMessage([patch_result("a", size)])]
    history.append(HumanMessage("Go on"))
    agent, prompts = build(lambda messages: AIMessage("Done."))
    agent.invoke({"messages": history})

    shown = [item for message in prompts[0] for item in items(message)]
    calls = [item for item in shown if item["type"] == "apply_patch_call"]
    results = [item for item in shown if item not in calls]
    assert [(item["type"], item["call_id"], item["status"]) for item in results] == [
        ("apply_patch_call_output", call["call_id"], "failed") for call in calls
    ]
    assert [call["call_id"] for call in calls[-2:]] == ["a", "interrupted"]
    assert all(call["operation"].keys() == {"type", "path", "diff"} for call in calls)
    assert len(str(shown)) < 6 * BUDGET


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (
            lambda id: {"type": "mcp_approval_request", "id": id, "name": "drop", "arguments": "{}"},
            lambda id: {"type": "mcp_approval_response", "approval_request_id": id, "approve": True},
        ),
        (
            lambda id: {"type": "tool_search_call", "call_id": id, "execution": "client", "arguments": {"q": "db"}},
            lambda id: {"type": "tool_search_output", "call_id": id, "execution": "client", "tools": [{"name": "a"}]},
        ),
    ],
)
def test_an_approval_or_a_search_stays_or_goes_with_its_result(build, call, result):
    history = [HumanMessage("Go")]
    agent, prompts = build(lambda messages: AIMessage("Done."))
    for id in "abcdefgh":
        history += [AIMessage([{"type": "text", "text": "word " * 200}, call(id)]), HumanMessage([result(id)])]
        agent.invoke({"messages": history})
        blocks = [block for message in prompts[-1] if isinstance(message.content, list) for block in message.content]
        shown = [block for block in blocks if block["type"] not in ("text", "additional_tools")]
        kept = [id for id in "abcdefgh" if call(id) in shown]
        assert shown == [item for id in kept for item in (call(id), result(id))]
        assert id in kept
    assert "a" not in kept


def test_a_tools_failure_is_stored_as_one(build, client, name):
    call = calling("fetch", words=4)
    failure = ToolMessage("No route.", tool_call_id=call.tool_calls[0]["id"], status="error")
    agent, _ = build(lambda messages: AIMessage("Done."))
    agent.invoke({"messages": [HumanMessage("Go"), call, failure]}, {"configurable": {"thread_id": "t"}})
    assert client.conversation(f"{name}-t").search("route")[0].text == "[error] No route."
