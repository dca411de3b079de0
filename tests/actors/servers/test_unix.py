"""Whatever a client sends, or fails to read, it harms only itself."""

import contextlib
import socket
import threading

import psutil
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw
from msgspec.msgpack import Ext, decode, encode

from recentd.actors.config import Config
from recentd.actors.daemon import open_actors
from recentd.actors.servers.unix.connection import Connection
from recentd.actors.servers.unix.outbox import MAX_UNREAD_EVENTS
from recentd.actors.summarizer import open_summarizer
from recentd.protocol import Client, limits
from recentd.protocol.frames import FrameReader
from recentd.protocol.limits import MIB
from recentd.scripts.testing.process import DaemonProcess
from recentd.storage.backends import open_store
from tests.support.raw_client import Wire, frame, framed
from tests.support.shapes import assistant, dialogue, user

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def daemon():
    """A daemon of this module's own, whose counters and log are free of other tests' doings."""
    with DaemonProcess(budget=300) as process:
        yield process
        assert "crashed" not in process.log


FIELDS = [
    "role", "content", "type", "text", "name", "id", "call_id", "tool_call_id", "tool_use_id", "tool_calls", "function",
    "function_call", "arguments", "input", "output", "source", "image_url", "signature", "thinking", "refusal", "audio",
]  # fmt: skip
WORDS = [
    "user", "assistant", "tool", "system", "function", "message", "text", "tool_use", "tool_result", "thinking",
    "image", "function_call", "function_call_output", "reasoning", "document", "a", "", '{"a": 1}', "word " * 400,
]  # fmt: skip
json_values = st.recursive(
    st.sampled_from([*WORDS, None, True, 0, -1, 1.5, 2**64 - 1]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
    max_leaves=8,
)
any_values = st.recursive(
    json_values | st.floats() | st.binary(max_size=4) | st.text(max_size=4) | st.just(Ext(1, b"x")),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.integers(0, 1) | st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
some_fields = st.dictionaries(st.sampled_from(FIELDS), json_values, max_size=3)
parts = st.builds(lambda fields, kind: fields | {"type": kind}, some_fields, st.sampled_from(WORDS))
near_messages = parts | st.builds(
    lambda fields, role, content: fields | {"role": role, "content": content},
    some_fields,
    st.sampled_from(WORDS[:5]),
    st.lists(parts | json_values, max_size=3) | st.sampled_from(WORDS),
)
OPS = {
    "append": ["messages", "key", "times", "pin", "input_tokens"], "turn": ["messages", "cursor", "query", "wait"],
    "sync": ["messages", "skip", "cursor"], "context": ["cursor", "query"], "configure": ["policy"], "pin": ["seq"],
    "compact": ["summary", "covered", "instructions"], "history": ["after", "limit", "displaced"], "rewind": ["seq"],
    "search": ["query", "limit"], "fork": ["to", "seq"], "list": ["after", "limit"], "status": [], "novel": ["x"],
}  # fmt: skip
policies = st.dictionaries(st.sampled_from(["budget", "soft", "preset", "token_scale", "x"]), any_values, max_size=2)
near_requests = st.sampled_from(sorted(OPS)).flatmap(
    lambda op: st.fixed_dictionaries(
        {"op": st.just(op)},
        optional=dict.fromkeys(
            OPS[op], any_values | policies | st.sampled_from([0, 1, 2, 2**31 - 1]) | st.lists(near_messages, max_size=2)
        ),
    )
)


def code(reply):
    return reply.get("error", {}).get("code")


@seeded
@given(st.lists(st.binary(max_size=40) | st.binary(max_size=40).map(framed) | any_values.map(encode).map(framed)))
def test_arbitrary_bytes_get_errors_and_harm_nobody(daemon, chunks):
    with Wire(daemon.socket) as wire, Wire(daemon.socket) as other:
        wire.send(b"".join(chunks))
        with contextlib.suppress(OSError):  # on macOS, shutting a side fails once the peer has closed
            assert {code(reply) for reply in wire.rest()} <= {"bad_request", "too_large"}
        assert "result" in other.ask(op="context", conversation="nobody")


@seeded
@given(near_requests)
def test_arbitrary_values_in_a_request_get_an_answer(daemon, request):
    with Wire(daemon.socket) as wire:
        reply = wire.ask(conversation="values", **request)
        assert reply["id"] == 1
        assert code(reply) != "internal"


@seeded
@given(st.lists(near_messages, min_size=1, max_size=4))
def test_arbitrary_messages_are_refused_or_kept_exactly(daemon, messages):
    with Wire(daemon.socket) as wire:
        kept = []
        for message in [*messages, *dialogue(1, words=300)]:
            reply = wire.ask(op="turn", conversation="messages", messages=[message])
            assert code(reply) in (None, "bad_request", "cannot_fit")
            assert code(reply) or reply["result"]["tokens"] <= 300
            kept += [message] * (code(reply) != "bad_request")
        entries = wire.ask(op="history", conversation="messages")["result"]["entries"]
        assert [entry["message"] for entry in entries] == kept
        wire.ask(op="rewind", conversation="messages", seq=0)


def nested(levels):
    return Raw(b"\x83" + encode(user("x"))[1:] + b"\xa1n" + b"\x91" * (levels - 1) + b"\x01")


@pytest.mark.parametrize(
    ("request_of", "limit", "named"),
    [
        (lambda n: {"op": "append", "messages": [nested(n)]}, limits.MAX_NESTING, "nesting"),
        (lambda n: {"op": "context", "conversation": "n" * n}, limits.MAX_NAME_CHARS, "conversation"),
        (lambda n: {"op": "append", "messages": [user("x")], "key": "k" * n}, limits.MAX_KEY_CHARS, "key"),
        (lambda n: {"op": "compact", "instructions": "i" * n}, limits.MAX_INSTRUCTION_CHARS, "instructions"),
        (lambda n: {"op": "search", "query": "q" * n}, limits.MAX_QUERY_CHARS, "query"),
        (lambda n: {"op": "append", "messages": [user("x")] * n, "pin": True}, limits.MAX_PINS, "pins"),
    ],
    ids=["nesting", "name", "key", "instructions", "query", "pins"],
)
def test_a_limit_is_exact_and_named(wire, name, request_of, limit, named):
    refusal = wire.ask(**{"conversation": name} | request_of(limit + 1))["error"]
    assert refusal["code"] == "too_large"
    assert named in refusal["message"]
    assert str(limit) in refusal["message"].replace(",", "")
    assert "result" in wire.ask(**{"conversation": name} | request_of(limit))


def picture(size):
    return user([{"type": "image_url", "image_url": {"url": "A" * size}}])


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        (lambda: {"messages": [user("x"), picture(limits.MAX_MESSAGE_BYTES)]}, "message size"),
        (lambda: {"messages": [picture(limits.MAX_PINNED_BYTES)], "pin": True}, "pinned bytes"),
        (lambda: {"messages": [0] * (limits.MAX_BATCH_MESSAGES + 1)}, "1000000"),
    ],
    ids=["message", "pinned bytes", "batch"],
)
def test_a_batch_past_a_limit_stores_nothing(wire, name, fields, named):
    refusal = wire.ask(op="append", conversation=name, **fields())["error"]
    assert refusal["code"] == "too_large"
    assert named in refusal["message"]
    assert wire.ask(op="history", conversation=name)["result"]["entries"] == []


def test_nesting_too_deep_to_decode_is_refused(wire, name):
    assert "nesting" in wire.ask(op="append", conversation=name, messages=[nested(100_000)])["error"]["message"]


def test_a_lone_surrogate_sent_raw_is_refused_and_the_connection_stays(wire, name):
    def answer_to(**request):
        wire.send(frame(id=1, **{"conversation": name} | request).replace(b"???", b"\xed\xa0\xbd"))
        return wire.reply()

    for request in (
        {"op": "append", "messages": [user("Fine."), user("a???b")]},
        {"op": "sync", "messages": [user("Fine.") | {"???": 1}]},
        {"op": "append", "messages": [user("Fine.")], "key": "???"},
        {"op": "append", "messages": [user("Fine.")], "conversation": "???"},
        {"op": "search", "query": "???"},
    ):
        reply = answer_to(**request)
        assert (reply["id"], reply["error"]["code"]) == (1, "bad_request")
    assert answer_to(op="history")["result"]["entries"] == []


def test_a_frame_past_the_limit_is_refused_by_its_header(wire):
    wire.send(frame(id=7, op="status") + (limits.MAX_FRAME_BYTES + 1).to_bytes(4))
    answered, refusal = wire.reply(), wire.reply()
    assert (answered["id"], refusal["id"], code(refusal), wire.reply()) == (7, None, "too_large", None)


def test_watches_are_limited(wire):
    codes = [code(wire.ask(op="watch", conversation="quiet")) for _ in range(limits.MAX_WATCHES + 1)]
    assert codes == [None] * limits.MAX_WATCHES + ["too_large"]


def test_an_unknown_op_or_field_is_named_and_the_connection_stays(wire, name):
    assert "novel" in wire.ask(op="novel", conversation=name)["error"]["message"]
    assert "colour" in wire.ask(op="context", conversation=name, colour=1)["error"]["message"]
    assert "result" in wire.ask(op="context", conversation=name)


def test_connections_past_the_limit_are_refused_until_one_leaves(start_daemon):
    daemon = start_daemon(launcher=["sh", "-c", 'ulimit -n 150 && exec "$@"', "sh"], llm_concurrency=2)
    with contextlib.ExitStack() as stack:
        wires = [stack.enter_context(Wire(daemon.socket)) for _ in range(21)]
        refusal = wires[-1].reply()["error"]
        assert (refusal["code"], "20 connections" in refusal["message"]) == ("overloaded", True)
        assert wires[0].rest() == []
        assert "result" in stack.enter_context(Wire(daemon.socket)).ask(op="status")


def test_pipelined_requests_take_effect_in_order_and_a_half_closed_client_gets_every_reply(wire, name):
    names = [f"{name}-{n % 2}" for n in range(600)]  # more than a mailbox holds
    wire.send(b"".join(frame(id=n, op="append", conversation=names[n], messages=[user("x")]) for n in range(600)))
    assert {reply["id"]: reply["result"]["seq"] for reply in wire.rest()} == {n: n // 2 + 1 for n in range(600)}


def test_half_a_frame_stalls_nobody_and_may_be_finished_later(daemon, wire, name):
    whole = frame(id=1, op="append", conversation=name, messages=[user("x")])
    with Wire(daemon.socket) as other:
        for byte in whole:
            assert other.ask(op="context", conversation=name)["result"]["seq"] == 0
            wire.send(bytes([byte]))
    assert wire.reply()["result"] == {"seq": 1}


def test_a_client_that_vanishes_leaves_nothing_behind_and_its_request_takes_effect(daemon, client, name):
    with Wire(daemon.socket) as vanishing:
        vanishing.send(frame(op="append", conversation=name, messages=[user("x")]) + MIB.to_bytes(4) + bytes(999))
    while not client.conversation(name).context().seq or client.status().levels["connections"] > 1:
        pass
    assert client.status().levels["queued_bytes"] < 100  # the question itself


def test_a_client_that_never_reads_stalls_nobody_and_holds_bounded_memory(daemon, name):
    with Client(daemon.socket) as client, Wire(daemon.socket) as deaf:
        chat = client.conversation(name)
        chat.configure(budget=1_000_000)
        chat.append(dialogue(2_500, words=3))
        memory, requests = psutil.Process(daemon.pid).memory_info().rss, client.status().counters["requests"]
        deaf.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            deaf.send(frame(op="context", conversation=name) * 100_000)
        assert chat.turn(user("Still there?"), assistant("Yes.")).seq == 5_002
        assert client.status().counters["requests"] - requests < 5_000
        assert psutil.Process(daemon.pid).memory_info().rss - memory < 300 * MIB


@contextlib.asynccontextmanager
async def connected(tmp_path):
    """Connections in this process, for the limits that would take a minute or half a gigabyte to reach."""
    config = Config(data=tmp_path)

    def connect():
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)
        nursery.start_soon(Connection(stack.enter_context(theirs), actors.router).run)
        return trio.SocketStream(stack.enter_context(trio.socket.from_stdlib_socket(ours)))

    with contextlib.ExitStack() as stack:
        store = stack.enter_context(contextlib.closing(open_store(tmp_path, None)))
        async with (
            open_summarizer(config) as summarizer,
            open_actors(config, store, summarizer) as actors,
            trio.open_nursery() as nursery,
        ):
            yield connect, actors
            nursery.cancel_scope.cancel()


async def test_a_watcher_that_falls_behind_loses_events_and_is_told_how_many(tmp_path):
    async with connected(tmp_path) as (connect, actors):
        stream, frames, kinds = connect(), FrameReader(), []
        await stream.send_all(frame(op="watch"))
        await stream.receive_some()
        for _ in range(MAX_UNREAD_EVENTS + 500):
            actors.services.monitor.publish("stepped", "c")
        while "lost" not in kinds:
            events = [decode(body)["event"] for body in frames.feed(await stream.receive_some())]
            kinds += [event["kind"] for event in events]
        assert (kinds.count("stepped"), events[-1]["details"]) == (MAX_UNREAD_EVENTS, {"count": 500})


async def test_silence_within_a_frame_ends_the_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HALF_FRAME_SECONDS", 0.01)
    async with connected(tmp_path) as (connect, actors):
        stream = connect()
        await stream.send_all(frame(op="status")[:-1])
        assert "half a frame" in decode((await stream.receive_some())[4:])["error"]["message"]
        assert actors.router.traffic.queued_bytes == 0


async def test_past_the_queued_bytes_a_large_frame_is_refused_and_a_small_one_served(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUED_BYTES", 100_000)
    async with connected(tmp_path) as (connect, actors):
        first, second, small = connect(), connect(), connect()
        await first.send_all(MIB.to_bytes(4) + bytes(60_000))
        while actors.router.traffic.queued_bytes < 60_000:
            await trio.lowlevel.checkpoint()
        await second.send_all(MIB.to_bytes(4) + bytes(70_000))
        assert code(decode((await second.receive_some())[4:])) == "overloaded"
        await small.send_all(frame(op="status"))
        assert decode((await small.receive_some())[4:])["result"]["levels"]["queued_bytes"] < 61_000


async def replies_on(stream, count):
    frames, replies = FrameReader(), []
    with trio.fail_after(60):
        while len(replies) < count and (data := await stream.receive_some()):
            replies += map(decode, frames.feed(data))
    return replies


@pytest.mark.parametrize("held_up", [{"op": "search", "query": "x"}, {"op": "history"}])
async def test_requests_that_wait_hold_up_no_other_conversation_on_their_connection(tmp_path, monkeypatch, held_up):
    async with connected(tmp_path) as (connect, actors):
        stream, go_on, store = connect(), threading.Event(), actors.services.store
        names = [f"slow-{n}" for n in range(10)]
        await stream.send_all(b"".join(frame(op="append", conversation=name, messages=[user("x")]) for name in names))
        await replies_on(stream, len(names))
        entries = store.entries
        monkeypatch.setattr(store, "entries", lambda *args, **options: go_on.wait(60) and entries(*args, **options))

        slow = [*names, *[names[0]] * 300]  # more than there are threads, and than a mailbox holds
        try:
            await stream.send_all(b"".join(frame(id=1, conversation=name, **held_up) for name in slow))
            await stream.send_all(frame(id=2, op="turn", conversation="quick", messages=[user("x")]))
            assert [reply["id"] for reply in await replies_on(stream, 1)] == [2]
        finally:
            go_on.set()
        assert ["result" in reply for reply in await replies_on(stream, len(slow))] == [True] * len(slow)


async def test_clients_that_do_not_read_share_one_bound_and_give_way_to_one_that_does(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNREAD_BYTES", 4 * MIB)
    monkeypatch.setattr(limits, "SLOW_READER_SECONDS", 0.05)
    async with connected(tmp_path) as (connect, actors):
        traffic, add_unread, peaks = actors.router.traffic, type(actors.router.traffic).add_unread, []
        monkeypatch.setattr(
            type(traffic), "add_unread", lambda self, size: (add_unread(self, size), peaks.append(self.unread_bytes))
        )
        reader = connect()
        await reader.send_all(frame(op="append", conversation="c", messages=[picture(MIB)]))
        await replies_on(reader, 1)
        for _ in range(30):
            await connect().send_all(frame(op="history", conversation="c") * 10)
        with trio.fail_after(60):
            while not traffic.too_much_unread:
                await trio.lowlevel.checkpoint()
            replies = []
            while not replies:  # on a stalled machine it may be taken for a slow one
                await (reader := connect()).send_all(frame(op="history", conversation="c"))
                replies = await replies_on(reader, 1)
        assert replies[0]["result"]["entries"][0]["message"] == picture(MIB)
        assert max(peaks) < 9 * MIB
