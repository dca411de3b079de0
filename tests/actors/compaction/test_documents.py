"""Text documents and the records of hosted tools: their text reaches all that quotes a message."""

import pytest

from recentd.actors.compaction.digest import digest
from recentd.actors.compaction.ledger import ledger_text, update_ledger
from recentd.actors.compaction.tokens import count_message
from recentd.actors.summarizer import segments
from recentd.protocol.messages import read
from recentd.protocol.messages.text import plain_text
from tests.support.shapes import PIXELS, Anthropic, assistant, dialogue, text_of, user
from tests.support.summarizer_fakes import entries

FACT = "The walrus signed contract ZX-4471."
OTHER = {"type": "text", "text": "Here it is."}


def document(text):
    return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}


def holders(text):
    words = [{"type": "text", "text": text}]
    found = {"type": "search_result", "source": "wiki", "title": "Page", "content": words}
    page = {"type": "web_fetch_result", "content": document(text)}
    return {
        "document": user([document(text), OTHER]),
        "document of blocks": user([{"type": "document", "source": {"type": "content", "content": words}}]),
        "search result in a result": Anthropic().results([("a", [found])])[0],
        "document in a chat result": {"role": "tool", "tool_call_id": "a", "content": [document(text)]},
        "server call": assistant([{"type": "server_tool_use", "id": "s", "name": "find", "input": {"query": text}}]),
        "server result": assistant([{"type": "web_fetch_tool_result", "tool_use_id": "s", "content": page}, OTHER]),
        "mcp result": assistant([{"type": "mcp_tool_result", "tool_use_id": "s", "content": words}]),
        "mcp arguments": {"type": "mcp_call", "id": "m", "name": "book", "arguments": f'{{"note": "{text}"}}'},
        "mcp output": {"type": "mcp_call", "id": "m", "name": "book", "arguments": "{}", "output": text},
        "web search": {"type": "web_search_call", "id": "w", "action": {"type": "search", "query": text}},
        "file search": {"type": "file_search_call", "id": "f", "queries": ["it"], "results": [{"text": text}]},
        "code": {"type": "code_interpreter_call", "code": "run()", "outputs": [{"type": "logs", "logs": text}]},
        "drawing": {"type": "image_generation_call", "id": "i", "revised_prompt": text, "result": PIXELS},
        "shell": {"type": "shell_call_output", "call_id": "a", "output": [{"stdout": text, "stderr": ""}]},
    }


every_holder = pytest.mark.parametrize("kind", holders(""))


def quotations(message):
    given = entries([message])
    return [plain_text(read(message)), segments.joined(segments.message_pieces(given, 2_000)), digest("", given, 500)]


@every_holder
def test_its_text_reaches_the_summariser_the_digest_and_the_ledger_once(kind):
    message = holders(FACT)[kind]
    assert [text.count(FACT) for text in quotations(message)] == [1, 1, 1]
    assert "ZX-4471" in ledger_text(update_ledger((), entries([message]), 100))


@every_holder
def test_its_text_is_counted_once(kind):
    short, long = (count_message(read(holders("word" + " word" * n)[kind])) for n in (0, 500))
    assert long - short == 500


@every_holder
def test_it_is_found_and_a_pin_keeps_it(chat, kind):
    chat.append(dialogue(1))
    seq = chat.append(holders(FACT)[kind], pin=True)
    assert FACT in text_of(chat.turn(dialogue(3)).messages), "also as a result that has no call"
    chat.compact(summary="The memo.")
    assert FACT in text_of(chat.context().messages[0])
    assert [hit.seq for hit in chat.search("walrus")] == [seq]


def test_the_task_keeps_its_document_after_the_users_own_words(chat):
    chat.append(user([document(FACT), OTHER]), assistant("Read."), dialogue(3))
    chat.compact(summary="The memo.")
    assert f"Here it is.\n{FACT}\n" in chat.context().messages[0]["content"]


def test_a_hosted_result_follows_its_call_and_bears_its_name():
    assert "assistant called: book({})\nbook returned: " + FACT in quotations(holders(FACT)["mcp output"])[2]


@pytest.mark.parametrize(
    "message",
    [
        *Anthropic().reply("Yes.", thinking=FACT, seal=FACT),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": FACT}]},
        {"type": "compaction", "encrypted_content": FACT},
        assistant([{"type": "reasoning", "text": FACT}, {"reasoningContent": {"text": FACT}}]),
        assistant([{"type": "web_search_tool_result", "content": [{"title": "A", "encrypted_content": FACT}]}]),
        user([{"type": "novel", "data": PIXELS}]),
    ],
)
def test_thinking_and_encoded_data_stay_out(message):
    assert not any("walrus" in text or PIXELS[:20] in text for text in quotations(message))
