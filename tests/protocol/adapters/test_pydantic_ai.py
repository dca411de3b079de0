import asyncio
import base64
import json

import pytest
from pydantic_ai import Agent, BinaryContent, ImageUrl, ModelRetry, StructuredDict, ToolReturn
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolAvailabilityDeltaPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.usage import RequestUsage

from recentd.actors.compaction.tokens import count, count_message
from recentd.protocol.adapters.pydantic_ai import RecentdCapability
from recentd.protocol.adapters.pydantic_ai_fields import chat_messages
from recentd.protocol.adapters.pydantic_ai_messages import PydanticTranslation
from recentd.protocol.messages import read
from recentd.scripts.testing.strict_provider import Reply, StrictProvider, ToolCall

BUDGET = 1_200
CARD = "4111 1111 1111 1111"
PICTURE = BinaryContent(
    base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="),
    media_type="image/png",
)


def fetch(words: int, note: str = "") -> str:
    """Fetches a page."""
    if words < 0:
        raise ModelRetry("Ask for some words.")
    return "The river is wide. " * (words // 4)


def parts(messages, kind):
    return [part for message in messages for part in message.parts if part.part_kind == kind]


def as_chat(messages):
    dumped = json.loads(ModelMessagesTypeAdapter.dump_json(messages))
    return [chat for message in dumped for chat in chat_messages(message)]


def tokens(messages):
    return sum(count_message(read(message)) for message in as_chat(messages))


def fetch_then_answer(messages):
    return [TextPart("Done.")] if parts(messages[-1:], "tool-return") else [ToolCallPart("fetch", {"words": 200})]


def noted(messages):
    return [TextPart("Noted.")]


@pytest.fixture
def build(daemon, name):
    def build(respond, agent=(), **options):
        prompts = []

        async def model(messages, info):
            prompts.append(messages)
            return ModelResponse(respond(messages), usage=RequestUsage(input_tokens=tokens(messages) + 100))

        async def stream(messages, info):
            yield (await model(messages, info)).text

        capability = RecentdCapability(daemon.socket, prefix=f"{name}-", **{"budget": BUDGET, **options})
        arguments = {"system_prompt": "Be brief.", "tools": [fetch], **dict(agent)}
        return Agent(FunctionModel(model, stream_function=stream), capabilities=[capability], **arguments), prompts

    return build


def talk(agent, *questions, history=(), conversation="t", **options):
    async def main(history):
        async with agent:
            for question in questions:
                result = await agent.run(question, message_history=history, conversation_id=conversation, **options)
                history = result.all_messages()
        return history

    return asyncio.run(main(list(history)))


def numbered(count):
    return [f"Question {number}" for number in range(count)]


def test_every_prompt_fits_with_its_calls_answered_while_the_history_keeps_everything(build, client, name):
    agent, prompts = build(fetch_then_answer)
    history = talk(agent, *numbered(8))
    assert (len(history), tokens(history) > BUDGET) == (32, True)
    for prompt in prompts:
        assert tokens(prompt) <= BUDGET
        assert prompt[0].parts[0].content == "Be brief."
        assert "Question 0" in prompt[0].parts[1].content
        calls, results = ([part.tool_call_id for part in parts(prompt, kind)] for kind in ("tool-call", "tool-return"))
        assert calls == results
    assert [message.parts for message in prompts[-1][-2:]] == [message.parts for message in history[-3:-1]]
    chat = client.conversation(f"{name}-t")
    assert [entry.message | {"id": 0} for entry in chat.entries()] == [each | {"id": 0} for each in as_chat(history)]
    assert chat.history(displaced=True).entries == []


def test_a_streamed_run_is_fitted_and_its_reply_is_stored(build, client, name):
    agent, prompts = build(noted)

    async def main():
        async with agent.run_stream("A long question. " * 2_000, conversation_id="t") as result:
            await result.get_output()

    asyncio.run(main())
    assert tokens(prompts[0]) <= BUDGET
    assert client.conversation(f"{name}-t").history(after=2).entries[0].message["content"] == "Noted."


def test_huge_calls_and_results_are_clipped_and_can_be_read_again(build):
    replies = iter([
        [ToolCallPart("fetch", {"words": -1})],
        [TextPart("Looking."), ToolCallPart("fetch", {"words": 8_000, "note": "long " * 5_000})],
        [ToolCallPart("read_message", {"seq": 6, "offset": 0})],
        [TextPart("Done.")],
    ])  # fmt: skip
    agent, prompts = build(lambda messages: next(replies), tools=True)
    talk(agent, "Go")
    assert max(map(tokens, prompts)) <= BUDGET
    text, call = prompts[2][-2].parts
    assert (text.content, call.args_as_dict()["words"]) == ("Looking.", 8_000)
    assert prompts[3][-1].parts[0].content.startswith("[seq 6,")


def test_signed_thinking_is_replayed_until_its_prefix_changes_and_its_links_go_with_it(build):
    reply = [
        ThinkingPart("Hm.", id="rs", signature="c2ln"),
        ThinkingPart("So.", id="rs"),
        TextPart("The river is wide. " * 15, id="msg"),
    ]
    agent, prompts = build(lambda messages: reply)
    talk(agent, *numbered(16))
    assert prompts[1][1].parts == reply
    stepped = next(prompt for prompt in prompts if prompt[0].parts[1].content != "Question 0")
    assert parts(stepped, "thinking") == []
    assert {(part.content, part.id) for part in parts(stepped, "text")} == {(reply[2].content, None)}


def test_files_are_counted_as_media_and_come_back_as_they_were(build, client, name):
    link = ImageUrl("https://example.com/a.png", vendor_metadata={"detail": "low"})
    replies = iter([[ToolCallPart("look", {})], [TextPart("Done.")]])

    def look():
        return ToolReturn(["A long caption. " * 10_000, PICTURE], metadata=object())

    agent, prompts = build(lambda messages: next(replies), agent={"tools": [look]}, budget=30_000)
    talk(agent, ["What is this?", PICTURE, link])
    stored = [read(entry.message) for entry in client.conversation(f"{name}-t").entries()]
    assert [len(reading.media) for reading in stored] == [0, 2, 0, 1, 0]
    assert PICTURE.base64 in str(stored[1].media[0].part)
    assert [getattr(item, "data", item) for item in prompts[1][0].parts[1].content[1:3]] == [PICTURE.data, link]
    assert len(str(parts(prompts[1], "tool-return")[0].content)) < 130_000


def test_records_of_the_tools_in_force_outlast_their_place():
    record = ToolAvailabilityDeltaPart(tools_added=["fetch"])
    history = [ModelRequest([UserPromptPart("Hello")]), ModelResponse([TextPart("Hi.")]), ModelRequest([record])]
    translation = PydanticTranslation(
        [*history, ModelRequest([UserPromptPart("Go")]), ModelResponse([TextPart("Done.")])]
    )
    context = [{"role": "user", "content": "An opening."}, translation.sent(len(translation.originals) - 1)]
    kinds = [part.part_kind for message in translation.restore(context) for part in message.parts]
    assert kinds == ["user-prompt", record.part_kind, "text"]


@pytest.mark.parametrize("part", ["instructions", "output_type"])
def test_instructions_and_schemas_count_toward_the_budget(build, part):
    text = "Fetch a page from the archive. " * 70
    values = {"instructions": text, "output_type": [str, StructuredDict({"type": "object"}, "Verdict", text)]}
    agent, prompts = build(noted, agent={part: values[part]})
    talk(agent, "A long question. " * 200)
    assert tokens(prompts[0]) + count(text) <= BUDGET


def test_a_new_conversation_recalls_from_its_owners_alone(build, name):
    agent, prompts = build(noted, owner=lambda ctx: f"{name}-{ctx.deps}", budget=4_000)
    talk(agent, "My locker code is 4711.", conversation="first", deps="ada")
    for person in ("ada", "bo"):
        talk(agent, "What is my locker code?", conversation=person, deps=person)
    assert ["4711" in str(as_chat(prompt)) for prompt in prompts[1:]] == [True, False]


def test_redacted_text_does_not_come_back_from_the_runs_history(build, client, name):
    replies = iter([[ThinkingPart(CARD), TextPart(CARD), ToolCallPart("echo", {"text": CARD})], [TextPart(CARD)]])

    def echo(text: str):
        return {"card": text}

    agent, prompts = build(lambda messages: next(replies, noted(messages)), agent={"tools": [echo]})
    history = talk(agent, f"My card is {CARD}.")
    client.conversation(f"{name}-t").redact(CARD)
    talk(agent, "Which card?", history=history)
    assert "My card is" in str(prompts[-1])
    assert CARD not in str(prompts[-1])


@pytest.mark.parametrize(
    ("api", "owned"), [("chat", False), ("responses", False), ("anthropic", False), ("anthropic", True)]
)
def test_a_strict_provider_that_counts_more_takes_every_request(daemon, chat, name, api, owned):
    chat.configure(owner=name)
    chat.append({"role": "user", "content": "Question 1 is about the river."})
    with StrictProvider(window=3_000, token_ratio=1.5) as provider:
        for _ in range(8):
            call = ToolCall("fetch", {"words": 250})
            provider.script(Reply(thinking="Hm.", calls=(call,)), Reply(thinking="So.", text="The river is wide."))
        if api == "anthropic":
            model = AnthropicModel("strict", provider=AnthropicProvider(base_url=provider.origin, api_key="none"))
        else:
            kind = OpenAIChatModel if api == "chat" else OpenAIResponsesModel
            model = kind("strict", provider=OpenAIProvider(base_url=provider.url, api_key="none"))
        capability = RecentdCapability(daemon.socket, prefix=name, budget=3_000, owner=name if owned else None)
        talk(Agent(model, instructions="Be brief.", tools=[fetch], capabilities=[capability]), *numbered(8))
        assert (len(provider.requests), provider.refusals) == (16, [])
        assert "earlier_conversation" in json.dumps(provider.requests[-1].body)


def test_a_tools_failure_is_sent_as_one():
    parts = [
        ToolReturnPart("fetch", "Found.", "a"),
        ToolReturnPart("fetch", "No route.", "b", outcome="failed"),
        ToolReturnPart("fetch", "Not allowed.", "c", outcome="denied"),
    ]
    translation = PydanticTranslation([ModelRequest(parts)])
    assert [read(translation.sent(at)).results[0].error for at in range(3)] == [False, True, True]
