import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx

from recentd.scripts.fake_llm import Reply


def ask(url, text="Hi"):
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    return httpx.post(f"{url}/chat/completions", json=body, trust_env=False, verify=False, timeout=30)


def test_a_marker_comes_before_the_script_and_the_script_before_the_default(llm):
    llm.when("poison", "bad_request")
    llm.script("rate_limit")
    assert [ask(llm.url, text).status_code for text in ("poison", "Hi", "Hi")] == [400, 429, 200]


def test_a_held_request_waits_for_its_release_while_others_are_served(llm):
    llm.script(Reply(hold=True))
    with ThreadPoolExecutor() as pool:
        held = pool.submit(ask, llm.url)
        llm.wait_for_requests(1)
        assert "Summary 2" in ask(llm.url).text
        assert not held.done()
        llm.release()
        assert "Summary 1" in held.result().text


def test_as_a_process_it_is_controlled_over_http():
    command = [sys.executable, "-m", "recentd.scripts.fake_llm"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert ask(url).status_code == 200
            change = {"default": {"kind": "server_error"}}
            counters = httpx.post(url.replace("/v1", "/control"), json=change, trust_env=False).json()
            assert (counters["requests"], ask(url).status_code) == (1, 503)
        finally:
            process.terminate()
