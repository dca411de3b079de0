"""Reading a request's history. Clients send all of it every time, so what was seen before is not read again."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from typing import Any

import attrs
import msgspec
from msgspec import Raw

from recentd.actors.compaction.erasure import erased
from recentd.actors.compaction.intake import json_message
from recentd.actors.compaction.tokens import count, count_message
from recentd.actors.fitting.caches import ByContent, Recent
from recentd.actors.fitting.identity import Identity, fingerprint, prefix_hashes
from recentd.protocol import limits
from recentd.protocol.client.packing import pack_messages
from recentd.protocol.errors import BadRequest, TooLarge
from recentd.protocol.gateway import History
from recentd.protocol.messages import read, read_packed
from recentd.protocol.messages.reading import Role
from recentd.protocol.messages.replacing import with_texts_replaced
from recentd.storage.records import Redaction

_KNOWN_HISTORIES = 256
_MAX_KNOWN_MESSAGES = 4_000  # of each, at 120 bytes a message
_UNSETTLED_MESSAGES = 6  # cache marks and reminders move among the last few


@attrs.frozen
class Parsed:
    system: Sequence[Raw]
    messages: Sequence[Raw]  # those after `system`
    fingerprints: list[bytes]
    hashes: list[bytes]
    overhead: int
    has_reply: bool
    query: str | None


@attrs.frozen
class _Prefix:
    """The start of a history that was seen lately."""

    checksum: int = hash(b"")
    roles: list[Role] = attrs.Factory(list)
    fingerprints: list[bytes] = attrs.Factory(list)
    hashes: list[bytes] = attrs.Factory(list)


class Parser:
    def __init__(self) -> None:
        self._seen = ByContent(_role_and_fingerprint)
        self._fixed_tokens = ByContent(_count_fixed)
        self._prefixes: Recent[tuple[bytes, bytes], _Prefix] = Recent(_KNOWN_HISTORIES)

    def parse(self, identity: Identity, history: History) -> Parsed:
        if len(history.messages) > limits.MAX_BATCH_MESSAGES:
            raise BadRequest(f"past the limit of {limits.MAX_BATCH_MESSAGES:,} messages")
        first = next((at for at, raw in enumerate(history.messages) if self._seen(raw)[0] != "system"), None)
        if first is None:
            raise BadRequest("the request has no messages beside its system prompt")
        system, messages = history.messages[:first], history.messages[first:]

        key = identity.seed, self._seen(messages[0])[1]
        known = self._prefixes.get(key)
        if known is None or known.checksum != _checksum(messages[: len(known.roles)]):
            known = _Prefix()
        new = list(map(self._seen, messages[len(known.roles) :]))
        roles = known.roles + [role for role, _ in new]
        fingerprints = known.fingerprints + [each for _, each in new]
        hashes = known.hashes + prefix_hashes(
            known.hashes[-1] if known.hashes else identity.seed, (each for _, each in new)
        )
        if len(new) > 4 * _UNSETTLED_MESSAGES:
            end = min(len(messages) - _UNSETTLED_MESSAGES, _MAX_KNOWN_MESSAGES)
            self._prefixes.put(key, _Prefix(_checksum(messages[:end]), roles[:end], fingerprints[:end], hashes[:end]))

        query = None
        if identity.owner and "user" in roles:
            newest = messages[-1 - roles[::-1].index("user")]
            query = read_packed(packed(bytes(newest))).text[-limits.MAX_QUERY_CHARS :]
        overhead = sum(map(self._fixed_tokens, (*history.fixed, *system)))
        return Parsed(system, messages, fingerprints, hashes, overhead, "assistant" in roles, query)

    def readable_hashes(self, identity: Identity, history: History) -> list[bytes]:
        """`Parsed.hashes`, up to the first message that cannot be read."""
        read: list[tuple[Role, bytes]] = []
        with suppress(BadRequest, TooLarge):
            for raw in history.messages:
                read.append(self._seen(raw))
        return prefix_hashes(identity.seed, (each for _, each in dropwhile(lambda pair: pair[0] == "system", read)))


def erased_json(raw: Raw, redactions: Sequence[Redaction]) -> Raw:
    """The very same object if it holds no redacted text."""
    message = _loaded(bytes(raw))
    changed = with_texts_replaced(message, partial(erased, redactions=redactions))
    return raw if changed == message else Raw(json.dumps(changed).encode())


def packed(data: bytes) -> bytes:
    """A JSON message as it is stored. Like the clients, this takes half an emoji, which msgspec would refuse."""
    return pack_messages([_loaded(data)])[0]


def _loaded(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        raise BadRequest("a part of the request is not JSON that can be read") from None


def _checksum(messages: Sequence[Raw]) -> int:
    return hash(b",".join(messages))  # 64 bits, under a random key of this process


def _role_and_fingerprint(data: bytes) -> tuple[Role, bytes]:
    message = json_message(packed(data))
    return read(message).role, fingerprint(message)


def _count_fixed(data: bytes) -> int:
    """Text and messages count as they would in a conversation, and all else, such as a tool, as compact JSON."""
    value = json_message(pack_messages([{"value": _loaded(data)}])[0])["value"]
    if isinstance(value, dict) and ("role" in value or value.get("type") == "text"):
        return count_message(read(value if "role" in value else {"role": "system", "content": [value]}))
    return count(value if isinstance(value, str) else msgspec.json.encode(value).decode())
