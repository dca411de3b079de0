"""Talking to the gateway as a client would, or byte by byte."""

import contextlib
import http.client
import json
import socket

import httpx

from tests.support.waiting import PATIENCE

TOKEN = "token-of-the-tests"
ADMIN = {"authorization": f"Bearer {TOKEN}"}
BUDGET = 2_000
CHAT, RESPONSES, MESSAGES = PATHS = "/v1/chat/completions", "/v1/responses", "/v1/messages"


def options(provider, **changes):
    upstreams = {"upstream_openai": provider.url, "upstream_anthropic": provider.origin}
    return {"http_port": 0, "http_token": TOKEN, "http_budget": BUDGET, **upstreams, **changes}


def http_client(url, key):
    headers = {"authorization": f"Bearer {key}", "anthropic-version": "2023-06-01"}
    return httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False)


def body_for(path, messages, **fields):
    if path == RESPONSES:
        return {"model": "m", "input": messages, **fields}
    return {"model": "m", "max_tokens": 500, "messages": messages, **fields}


def ask(client, messages, path=CHAT, headers=None, **fields):
    return client.post(path, json=body_for(path, messages, **fields), headers=headers)


def stored_name(reply):
    assert (reply.status_code, reply.headers.get("x-recentd-skipped")) == (200, None), reply.text
    return reply.headers["x-recentd-conversation"]


def tokens(reply):
    pairs = (pair.split("=") for pair in reply.headers["x-recentd-tokens"].split(", "))
    return {name: int(value) for name, value in pairs}


def raw_request(path, body, *lines):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = [f"POST {path} HTTP/1.1", "Host: localhost", "Authorization: Bearer k", "anthropic-version: 2023-06-01"]
    return "\r\n".join([*head, f"Content-Length: {len(content)}", *lines, "", ""]).encode() + content


@contextlib.contextmanager
def connected(url, first_bytes=b""):
    address = httpx.URL(url)
    with socket.create_connection((address.host, address.port), PATIENCE) as sock:
        sock.sendall(first_bytes)
        yield sock


def read_reply(sock):
    """The status and the decoded body."""
    with contextlib.closing(http.client.HTTPResponse(sock)) as reply:
        reply.begin()
        return reply.status, json.loads(reply.read())


def read_until(sock, marker):
    received = b""
    while marker not in received:
        piece = sock.recv(65_536)
        assert piece, received
        received += piece
    return received
