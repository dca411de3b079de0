import pytest

from recentd.protocol import Client
from recentd.protocol.errors import SummaryFailed
from recentd.scripts.fake_llm import Reply
from tests.support.summarizer_fakes import numbered


def test_a_large_history_is_map_reduced_and_a_refused_key_is_never_shown(llm, start_daemon):
    key = "sk-Zq81xW"
    daemon = start_daemon(
        llm_url=llm.url, llm_model="m", llm_api="anthropic", llm_input_tokens=2_000, llm_concurrency=2,
        environment={"RECENTD_LLM_API_KEY": key},
    )  # fmt: skip
    with Client(daemon.socket) as client:
        chat = client.conversation("large")
        chat.configure(auto=False)
        chat.append(*numbered(60))
        llm.default = Reply(latency=0.02)
        assert chat.compact() == "merged"
        assert chat.status().memo.startswith(f"Summary {llm.count}:")
        assert chat.jobs()[0].usage.input == sum(request.tokens for request in llm.requests)
        assert llm.most_in_flight <= 2 < llm.count
        assert llm.requests[0].headers["x-api-key"] == key

        chat.append(*numbered(4))
        llm.default = Reply(status=401, body={"error": {"message": f"Incorrect API key {key} for word word"}})
        with pytest.raises(SummaryFailed, match="API key") as raised:
            chat.compact()
        shown = f"{raised.value} {chat.jobs()} {client.status()} {daemon.log}"
    assert "Zq81xW" not in shown
    assert "word word" not in shown


def test_a_compact_requests_detail_and_instructions_reach_its_prompt_and_no_later_one(llm, start_daemon):
    with Client(start_daemon(llm_url=llm.url, llm_model="m").socket) as client:
        chat = client.conversation("styled")
        chat.configure(instructions="Mind the dates.")
        for options in ({"detailed": True, "instructions": "List every walrus."}, {}):
            chat.append(*numbered(4))
            assert chat.compact(**options) == "merged"
    phrases = ("Mind the dates.", "Be detailed", "List every walrus.")
    asked = [[phrase in request.prompt for phrase in phrases] for request in llm.requests]
    assert asked == [[True, True, True], [True, False, False]]
