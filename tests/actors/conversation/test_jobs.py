"""Jobs belong to their conversation: a real daemon, a real socket, and a model on loopback HTTP."""

import json
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from recentd.protocol import Client
from recentd.protocol.errors import SummaryFailed, Unavailable
from recentd.scripts.fake_llm import FakeLLM, Reply
from recentd.scripts.testing.process import DaemonProcess
from tests.support.live_chats import (
    BUDGET,
    PATIENCE,
    exchange,
    history,
    next_event,
    outcomes,
    talk_past,
    watching,
)
from tests.support.waiting import eventually

HELD = Reply(hold=True, summary="The held summary.")


@pytest.fixture(scope="module")
def server():
    with FakeLLM() as server:
        yield server


@pytest.fixture(scope="module")
def daemon(server):
    with DaemonProcess(budget=BUDGET, llm_url=server.url, llm_model="m", log_format="json") as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with Client(daemon.socket, timeout=PATIENCE) as client:
        yield client


@pytest.fixture(autouse=True)
def llm(server, client):
    yield server
    for name in client.list():
        client.conversation(name).delete()
    server.wait_until(lambda: not server.in_flight)
    server.reset()


@pytest.fixture
def events(client, name):
    with watching(client, name) as watch:
        yield watch


def hold_a_job(llm, chat):
    llm.when(chat.name, HELD)
    said = talk_past(chat, 0.6)
    llm.wait_until(lambda: asked(llm, chat))
    return said


def asked(llm, chat):
    return [request for request in llm.requests if chat.name in request.prompt]


def warnings(daemon, chat):
    lines = map(json.loads, daemon.log.splitlines())
    return [line["event"] for line in lines if line.get("conversation") == chat.name and line["level"] != "info"]


def test_nothing_that_b_does_cancels_the_request_of_a_or_takes_its_result(llm, client, chat, events):
    hold_a_job(llm, chat)
    other = client.conversation("other")
    llm.when(other.name, Reply(summary="The other summary."))
    talk_past(other, 0.6)
    assert other.compact() == "merged"
    other.close()
    assert other.status().memo == "The other summary."
    other.delete()

    llm.release()
    next_event(events, "job_merged")
    assert [request.dropped for request in asked(llm, chat)] == [False]
    assert (chat.status().memo, outcomes(chat)) == (HELD.summary, ["merged"])


def test_a_trigger_while_a_job_is_pending_or_its_memo_waits_makes_no_request(llm, chat, events):
    hold_a_job(llm, chat)
    chat.turn(exchange(chat, 1))
    llm.release()
    next_event(events, "job_merged")
    chat.turn(exchange(chat, 1))
    status = chat.status()
    assert status.gauge.fill > 0.6 and status.memo and status.start == 1
    assert (llm.count, outcomes(chat)) == (1, ["merged"])


def test_the_trigger_is_judged_after_the_append_and_not_at_or_below_soft(llm, chat, events):
    chat.append(exchange(chat, 250))
    chat.context()
    assert 0.3 < chat.status().gauge.fill <= 0.6 and not chat.jobs()
    seq = chat.append(exchange(chat, 120))
    llm.wait_for_requests(1, timeout=20)  # with no further request from us
    assert next_event(events, "job_started").details["range"] == [1, seq]


def test_a_jump_from_below_soft_to_above_urgent_makes_one_job_and_cancels_nothing(llm, chat):
    llm.default = HELD
    talk_past(chat, 0.4)
    chat.append(exchange(chat, 185))
    assert chat.status().gauge.fill > 0.8
    llm.wait_for_requests()
    chat.context()
    llm.release()
    eventually(lambda: outcomes(chat) == ["merged"])
    assert (llm.count, llm.dropped) == (1, 0)


def test_messages_appended_while_a_job_runs_survive_once_and_in_order(llm, chat, events):
    said = hold_a_job(llm, chat)
    later = [*exchange(chat, 5), *exchange(chat, 5)]
    for message in later:
        chat.append(message)
    llm.release()
    next_event(events, "job_merged")
    assert chat.context().messages == history(chat) == said + later

    later += exchange(chat, 40)
    context = chat.turn(later[-2:])
    assert HELD.summary in context.messages[0]["content"] and not context.degraded
    assert context.messages[-6:] == later


@pytest.mark.parametrize("op", ["close", "delete"])
def test_close_and_delete_drop_the_request_at_once_and_nothing_is_written_afterwards(llm, client, chat, op):
    hold_a_job(llm, chat)
    getattr(chat, op)()
    assert client.status().levels["running_jobs"] == 0
    llm.wait_for_drops()
    llm.release()
    assert chat.memos() == []
    assert (outcomes(chat), client.list()) == ((["cancelled"], [chat.name]) if op == "close" else ([], []))
    assert llm.count == 1


def test_shutdown_drops_the_request_at_once_and_the_next_start_resumes(llm, start_daemon, name):
    daemon = start_daemon(budget=BUDGET, llm_url=llm.url, llm_model="m")
    with Client(daemon.socket) as client:
        chat = client.conversation(name)
        hold_a_job(llm, chat)
        assert daemon.stop(signal.SIGTERM) == 0
        llm.wait_for_drops()
        llm.when(name, None)
        daemon.start()
        llm.wait_for_requests(2)  # before anybody has asked it for anything
        eventually(lambda: outcomes(chat) == ["cancelled", "merged"])


def test_a_client_that_merely_disconnects_cancels_nothing(llm, daemon, chat, events):
    talk_past(chat, 0.3)
    llm.default = HELD
    with Client(daemon.socket, timeout=0.1, retry_for=0) as leaving, pytest.raises(Unavailable, match="timed out"):
        leaving.conversation(chat.name).compact()
    llm.wait_for_requests()
    assert outcomes(chat) == ["running"]
    llm.release()
    next_event(events, "job_merged")
    assert (chat.status().memo, llm.dropped) == (HELD.summary, 0)


def test_a_deliberate_cancel_leaves_a_record_but_no_failure(llm, daemon, client, chat):
    hold_a_job(llm, chat)
    chat.close()
    [job] = chat.jobs()
    assert (job.outcome, job.error, chat.status().failures) == ("cancelled", None, 0)
    assert client.status().breaker.state == "closed" and not warnings(daemon, chat)


def test_a_real_failure_is_logged_once(llm, daemon, chat):
    chat.configure(auto=False)  # so that no backup follows
    talk_past(chat, 0.3)
    llm.default = "overflow"
    with pytest.raises(SummaryFailed, match="too long"):
        chat.compact()
    assert (outcomes(chat), chat.status().failures, warnings(daemon, chat)) == (["failed"], 1, ["job failed"])


def test_turning_auto_off_stops_the_job(llm, chat):
    hold_a_job(llm, chat)
    chat.configure(auto=False)
    llm.wait_for_drops()
    assert outcomes(chat) == ["cancelled"]


def test_a_cancel_that_races_completion_is_wholly_applied_or_wholly_dropped(llm, client):
    for number in range(12):
        chat = client.conversation(f"race-{number}-{uuid.uuid4().hex[:6]}")
        said = hold_a_job(llm, chat)
        llm.release()
        for _ in range(number):  # each takes a little of the time that the reply needs
            client.status()
        chat.close()
        assert (outcomes(chat), chat.status().memo) in [(["merged"], HELD.summary), (["cancelled"], None)]
        assert history(chat) == said


def test_a_hung_or_trickling_reply_meets_its_deadline(llm, start_daemon, name):
    llm.script("hang", "trickle")
    daemon = start_daemon(budget=BUDGET, llm_url=llm.url, llm_model="m", llm_timeout=1)
    with Client(daemon.socket) as client:
        chat = client.conversation(name)
        talk_past(chat, 0.6)
        llm.wait_for_drops(2)
        assert [request.dropped for request in llm.requests[:2]] == [True, True]
        eventually(lambda: "merged" in outcomes(chat))


def test_a_job_record_starts_before_the_call_and_counters_include_discarded_summaries(llm, client, chat, events):
    def reply(text):
        usage = {"prompt_tokens": 900, "completion_tokens": 20}
        usage["prompt_tokens_details"] = {"cached_tokens": 300, "cache_write_tokens": 100}
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return Reply(body={"choices": [choice], "usage": usage}, hold="summary" not in text)

    before = client.status().usage
    llm.script(reply("Sure!"), reply("<summary>They talked.</summary>"))
    said = talk_past(chat, 0.6)
    llm.wait_for_requests()
    [running] = chat.jobs()
    assert (running.kind, running.range, running.outcome) == ("auto", (1, len(said)), "running")

    llm.release()
    next_event(events, "job_merged")
    [job] = chat.jobs()
    assert (job.id, job.outcome, job.attempts, job.error) == (running.id, "merged", 2, None) and job.duration > 0
    after = client.status().usage
    for field, tokens in {"input": 1_800, "output": 40, "cache_read": 600, "cache_write": 200}.items():
        assert getattr(job.usage, field) == getattr(after, field) - getattr(before, field) == tokens


def test_with_blocking_a_context_at_urgent_waits_for_compression_while_others_are_served(llm, chat):
    chat.configure(blocking=True, wait=60)
    llm.default = HELD
    said = talk_past(chat, 0.8)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(chat.turn, exchange(chat, 1))
        eventually(lambda: len(history(chat)) > len(said))
        llm.wait_for_requests()
        assert not waiting.done()
        llm.default = Reply(summary=HELD.summary)
        llm.release()
        assert HELD.summary in waiting.result().messages[0]["content"]


def test_with_blocking_the_append_stands_when_compression_fails(llm, chat):
    chat.configure(blocking=True, wait=3_600)
    llm.default = "overflow"
    said = [message for _ in range(3) for message in exchange(chat, 135)]
    assert chat.turn(said).messages == history(chat) == said
    assert outcomes(chat)[0] == "failed"


def test_many_conversations_crossing_both_thresholds_at_once_never_mix(llm, client):
    chats = [client.conversation(f"crowd-{number:02}") for number in range(40)]

    def names_in(text):
        return [chat.name for chat in chats if chat.name in text]

    llm.default = lambda request: Reply(summary=f"Of {names_in(request.prompt)}.", latency=0.01)

    def converse(chat):
        said = []
        for _ in range(3):
            batch = [message for _ in range(4) for message in exchange(chat, 105)]
            context = chat.turn(batch, wait=60)
            said += batch
            assert context.tokens <= BUDGET and names_in(str(context.messages)) == [chat.name]
        assert history(chat) == said
        assert chat.status().memo == f"Of {[chat.name]}." and "merged" in outcomes(chat)

    with ThreadPoolExecutor(len(chats)) as pool:
        list(pool.map(converse, chats))
    assert llm.count >= len(chats) and llm.most_in_flight <= 8
    assert all(len(names_in(request.prompt)) == 1 for request in llm.requests)


def test_watch_tells_the_story_of_its_own_conversation(llm, client, chat, events):
    client.conversation("other").compact(summary="Not of interest.", covered=0)
    llm.default = HELD
    chat.append([message for _ in range(15) for message in exchange(chat)])
    llm.wait_for_requests()
    llm.release()
    story = [next(events) for _ in range(5)]
    assert [event.kind for event in story] == ["stepped", "degraded", "job_started", "stepped", "job_merged"]
    assert {event.conversation for event in story} == {chat.name}
