"""Changes of tools and settings, which must outlast the messages that made them."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from tests.protocol.adapters.langchain.conftest import BUDGET

TOOLS = [{"type": "function", "name": "refund", "parameters": {"type": "object"}}]
LOADED = {"type": "additional_tools", "role": "developer", "tools": TOOLS}
DEADLINE = {"type": "reasoning_deadline", "id": "rd_1", "deadline": "24h"}
REMOVAL = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "fetch"}}
SEARCH = {"type": "tool_search_call", "id": "ts_1", "execution": "server", "arguments": {"query": "money"}}
FOUND = {"type": "tool_search_output", "id": "tso_1", "execution": "server", "status": "completed", "tools": TOOLS}
OWN = {"call_id": "a", "execution": "client"}


def effort(level):
    return {"type": "configuration_update", "reasoning": {"effort": level}}


def text(words):
    return {"type": "text", "text": words}


def wrapped(item):
    return {"type": "non_standard", "value": item}


def standard(*items):
    return AIMessage(AIMessage(list(items), response_metadata={"model_provider": "openai"}).content_blocks)


def chatter():
    return [
        kind(f"{number}. " + "The river is wide. " * 20) for number in range(12) for kind in (AIMessage, HumanMessage)
    ]


def prompt_for(build, history):
    agent, prompts = build(lambda messages: AIMessage("Done."))
    agent.invoke({"messages": history})
    return prompts[0]


def blocks_in(prompt):
    held = [
        (message.type, block) for message in prompt if isinstance(message.content, list) for block in message.content
    ]
    return [(kind, block) for kind, block in held if block["type"] != "text"]


CHANGES = {
    "effort": ([HumanMessage([effort("low")]), HumanMessage([effort("high"), text("Hm")])], ("human", effort("high"))),
    "wrapped": ([HumanMessage([wrapped(effort("high"))])], ("human", effort("high"))),
    "tools": ([SystemMessage([LOADED])], ("system", LOADED)),
    "tools, with text": ([SystemMessage([LOADED, text("You may refund.")])], ("system", LOADED)),
    "deadline": ([AIMessage([DEADLINE, text("On it.")])], ("ai", DEADLINE)),
    "own search": ([AIMessage([SEARCH | OWN]), HumanMessage([FOUND | OWN])], ("system", LOADED)),
    "hosted search": ([AIMessage([SEARCH, FOUND])], ("system", LOADED)),
    "hosted search, v1": ([standard(SEARCH, FOUND)], ("system", LOADED)),
    "hosted search, v0": ([AIMessage("Hm.", additional_kwargs={"tool_outputs": [SEARCH, FOUND]})], ("system", LOADED)),
    "removal": ([SystemMessage([wrapped(REMOVAL)])], ("system", REMOVAL)),
}  # fmt: skip


@pytest.mark.parametrize(("change", "lasting"), CHANGES.values(), ids=CHANGES)
def test_the_newest_change_outlasts_the_window(build, change, lasting):
    start = [HumanMessage("Go"), *change, HumanMessage("Go on")]
    assert prompt_for(build, start)[1:] == start
    prompt = prompt_for(build, start + chatter())
    assert "Go on" not in [message.content for message in prompt]
    assert blocks_in(prompt) == blocks_in(prompt[2:]) == [lasting]


def test_an_encrypted_compaction_stands_before_the_opening(build):
    compaction = {"type": "compaction", "id": "cmp_1", "encrypted_content": "c2VjcmV0"}
    prompt = prompt_for(build, [HumanMessage("Go"), AIMessage([compaction]), HumanMessage("Go on"), *chatter()])
    assert blocks_in(prompt) == blocks_in(prompt[1:2]) == [("ai", compaction)]


def test_a_clipped_message_keeps_its_change_as_it_was(build):
    long = text("word " * 5_000)
    asked = prompt_for(build, [HumanMessage([effort("high"), long])])
    assert blocks_in(asked) == [("human", effort("high"))]
    replied = prompt_for(build, [HumanMessage("Go"), AIMessage([SEARCH, FOUND, long])])
    assert blocks_in(replied) == [("ai", SEARCH), ("ai", FOUND)]
    apart = AIMessage(long["text"], additional_kwargs={"tool_outputs": [SEARCH, FOUND]})
    replied_apart = prompt_for(build, [HumanMessage("Go"), apart])
    assert (blocks_in(replied_apart), replied_apart[-1].additional_kwargs) == ([], apart.additional_kwargs)
    assert all(len(prompt[-1].text) < 5 * BUDGET for prompt in (asked, replied, replied_apart))


def test_a_redaction_reaches_a_change(build, client, name):
    history = [HumanMessage("Go"), SystemMessage([LOADED | {"tools": [TOOLS[0] | {"description": "PIN 4711"}]}])]
    agent, prompts = build(lambda messages: AIMessage("Done."))
    thread = {"configurable": {"thread_id": "t"}}
    agent.invoke({"messages": history}, thread)
    client.conversation(f"{name}-t").redact("4711")
    for messages in (history, history + chatter()):
        agent.invoke({"messages": messages}, thread)
        assert blocks_in(prompts[-1]) == [
            ("system", LOADED | {"tools": [TOOLS[0] | {"description": "PIN [redacted]"}]})
        ]
