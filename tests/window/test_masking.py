"""Stubs in place of old tool results."""

import re

from recentd.protocol import Client
from tests.window.shapes import Chat, text_of, user


def test_masking_names_each_seq_calls_no_model_and_loses_nothing(start_daemon, llm):
    with Client(start_daemon(llm_url=llm.url, llm_model="m").socket) as client:
        chat = client.conversation("masked")
        chat.configure(budget=6_000)
        history = [user("Read the pages.")]
        chat.append(history)
        for n in range(12):
            page = f"Page {n}." + " text" * 400 + f" End of page {n}."
            history += [*Chat().reply(None, [(f"c{n}", {})]), *Chat().results([(f"c{n}", page)])]
            context = chat.turn(history[-2:])

        stubs = {
            message["tool_call_id"]: int(found[1])
            for message in context.messages
            if (found := re.fullmatch(r"\[left out; message seq (\d+) has this result]", message["content"] or ""))
        }
        assert len(stubs) >= 5
        assert all(history[seq - 1]["tool_call_id"] == id for id, seq in stubs.items())
        assert (len(context.messages), context.messages[-2:]) == (len(history), history[-2:])
        assert (llm.count, chat.jobs(), context.degraded) == (0, [], False)

        assert chat.compact() == "merged"
        prompts = "".join(request.prompt for request in llm.requests)
        assert all(history[seq - 1]["content"] in prompts for seq in stubs.values())
        assert "left out" not in prompts + text_of(chat.context().messages)
        assert [entry.message for entry in chat.entries()] == history
