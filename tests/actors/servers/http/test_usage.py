import json

import pytest

from recentd.actors.servers.http import limits
from recentd.actors.servers.http.apis import APIS
from recentd.actors.servers.http.usage import UsageReader

CACHED = {"input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": None}
SUMMED = {"type": "message_delta", "usage": {"input_tokens": 999}}
USED = {"input_tokens": 105}
FAILED = {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}


def read(path, content, *, streamed, size):
    noted = []
    reader = UsageReader(APIS[path], streamed, -1, noted.append, lambda: noted.append("too long"))
    for at in range(0, len(content), size):
        reader.feed(content[at : at + size])
    reader.finish()
    return noted


@pytest.mark.parametrize("size", [1, 7, 10_000])
@pytest.mark.parametrize(
    ("path", "reply", "noted"),
    [
        (b"/messages", {"usage": CACHED}, [105]),
        (b"/messages", [{"type": "message_start", "message": {"usage": CACHED}}, SUMMED], [105]),
        (b"/messages", [SUMMED], []),
        (b"/messages", {"usage": CACHED | {"server_tool_use": {"web_search_requests": 0}}}, [105]),
        (b"/messages", {"usage": CACHED | {"server_tool_use": {"web_search_requests": 2}}}, []),
        (b"/messages", {"usage": CACHED | {"iterations": [{}, {}]}}, []),
        (b"/messages", {"usage": CACHED, "content": [{"type": "mcp_tool_use"}]}, []),
        (b"/responses", [{"response": {"usage": None}}, {"response": {"usage": USED}}], [105]),
        (b"/responses", {"usage": USED, "output": [{"type": "function_call"}]}, [105]),
        (b"/responses", {"usage": USED, "output": [{"type": "web_search_call"}]}, []),
        (b"/responses", [FAILED], ["too long"]),
        (b"/responses", [{"delta": "context_length_exceeded"}], []),
        (b"/chat/completions", [{"usage": None}, {"usage": {"prompt_tokens": 105}}], [105]),
        (b"/chat/completions", [{"choices": [{"delta": {"content": '{"usage": {"prompt_tokens": 7}}'}}]}], []),
        (b"/chat/completions", {"usage": {"prompt_tokens": -1}}, []),
        (b"/chat/completions", {"usage": {"prompt_tokens": "many"}}, []),
    ],
)
def test_the_requests_size_is_read_however_the_reply_is_cut(path, reply, noted, size):
    streamed = isinstance(reply, list)
    events = "".join(f"event: e\r\ndata: {json.dumps(event)}\r\n\r\n" for event in reply)
    assert (
        read(path, (events if streamed else json.dumps(reply, indent=1)).encode(), streamed=streamed, size=size)
        == noted
    )


def test_an_event_past_the_limit_is_passed_over():
    events = [
        {"usage": {"prompt_tokens": 7}, "image": "a" * 2 * limits.MAX_INSPECTED_BYTES},
        {"usage": {"prompt_tokens": 9}},
    ]
    content = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    assert read(b"/chat/completions", content, streamed=True, size=65_536) == [9]
