"""A whole reply of the fake model, as the server-sent events of each API."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec

Json = dict[str, Any]


def _words(text: str | None) -> list[str]:
    return re.findall(r"\s*\S+|\s+", text or "")


def _event(kind: str, **fields: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), msgspec.json.encode({"type": kind, **fields}))


def _chat_events(reply: Json, request: Json) -> Iterator[bytes]:
    def chunk(choices: list[Json], usage: Json | None = None) -> bytes:
        fields = reply | {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return b"data: %s\n\n" % msgspec.json.encode(fields)

    message = reply["choices"][0]["message"]
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    for field in ("reasoning_content", "content", "refusal"):
        deltas += [{field: word} for word in _words(message.get(field))]
    for index, call in enumerate(message.get("tool_calls", ())):
        pieces = [call | {"function": call["function"] | {"arguments": ""}}]
        pieces += [{"function": {"arguments": word}} for word in _words(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
    for delta in deltas:
        yield chunk([{"index": 0, "delta": delta, "finish_reason": None}])
    yield chunk([{"index": 0, "delta": {}, "finish_reason": reply["choices"][0]["finish_reason"]}])
    if (request.get("stream_options") or {}).get("include_usage"):
        yield chunk([], reply["usage"])
    yield b"data: [DONE]\n\n"


def _anthropic_events(reply: Json, request: Json) -> Iterator[bytes]:
    usage = reply["usage"]
    begun: Json = reply | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield _event("message_start", message=begun)
    for index, block in enumerate(reply["content"]):
        kind = block["type"]
        empty: Json
        if kind == "tool_use":
            empty, words = {"input": {}}, _words(msgspec.json.encode(block["input"]).decode())
            deltas = [{"type": "input_json_delta", "partial_json": word} for word in words]
        else:
            empty, deltas = {kind: ""}, [{"type": f"{kind}_delta", kind: word} for word in _words(block[kind])]
        if kind == "thinking":
            empty["signature"] = ""
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield _event("content_block_start", index=index, content_block=block | empty)
        yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield _event("content_block_stop", index=index)
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=ending, usage={"output_tokens": usage["output_tokens"]})
    yield _event("message_stop")


def _responses_events(reply: Json, request: Json) -> Iterator[bytes]:
    begun: Json = reply | {"status": "in_progress", "output": [], "usage": None}
    events: list[tuple[str, Json]] = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(reply["output"]):
        empty = {field: type(item[field])() for field in ("content", "summary", "arguments") if field in item}
        events.append(("output_item.added", {"output_index": index, "item": item | empty}))
        events += [(kind, {"output_index": index, "item_id": item["id"], **rest}) for kind, rest in _item_events(item)]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((reply["status"], {"response": reply}))
    numbers = itertools.count()
    return (_event(f"response.{kind}", sequence_number=next(numbers), **fields) for kind, fields in events)


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    if item["type"] == "function_call":
        yield from (("function_call_arguments.delta", {"delta": word}) for word in _words(item["arguments"]))
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}
        return
    where: Json
    if item["type"] == "reasoning":
        [part], where = item["summary"], {"summary_index": 0}
        part_event, text_event = "reasoning_summary_part", "reasoning_summary_text"
    else:
        [part], where = item["content"], {"content_index": 0, "logprobs": []}
        part_event, text_event = "content_part", part["type"]
    field = "refusal" if "refusal" in part else "text"
    yield f"{part_event}.added", where | {"part": part | {field: ""}}
    yield from ((f"{text_event}.delta", where | {"delta": word}) for word in _words(part[field]))
    yield f"{text_event}.done", where | {field: part[field]}
    yield f"{part_event}.done", where | {"part": part}


EVENTS = {"openai": _chat_events, "responses": _responses_events, "anthropic": _anthropic_events}
