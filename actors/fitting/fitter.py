"""Takes a provider's request to the conversation that it continues, and turns that one's context back into JSON."""

import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import attrs
import msgspec
from msgspec import Raw

from recentd.actors.compaction.rounds import unpack
from recentd.actors.compaction.tokens import count, count_message
from recentd.actors.fitting.identity import ByContent, Identity, fingerprint, identify, prefix_hashes
from recentd.actors.runtime import threads
from recentd.protocol import limits
from recentd.protocol.errors import BadRequest, Conflict, NotFound
from recentd.protocol.gateway import Caller, Diverged, Fit, FitResult, Fitted, History, Report
from recentd.protocol.messages import Message, read
from recentd.protocol.messages.editing import without_cache_marks
from recentd.protocol.messages.reading import Role
from recentd.protocol.policy import MIN_BUDGET
from recentd.protocol.requests import Fork
from recentd.storage.store import Store

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_SHRINK = 0.7  # of a request that the provider found too long
_REMEMBERED = 10_000
_BRANCH_TRIES = 4
_CACHED_SPEED_UP = 16  # most of a request was seen before, and costs only its hash


@attrs.frozen
class _Seen:
    fingerprint: bytes
    role: Role


@attrs.frozen
class _Parsed:
    system: Sequence[Raw]
    messages: Sequence[Raw]
    fingerprints: list[bytes]
    hashes: list[bytes]
    overhead: int
    has_reply: bool
    query: str | None


class Fitter:
    def __init__(self, store: Store, ask: Callable[[Fit | Fork, int], Awaitable[object]]) -> None:
        self._store = store
        self._ask = ask
        self._secret = b""
        self._seen = ByContent(_see)
        self._stored_fingerprint = ByContent(lambda packed: fingerprint(unpack(packed)))
        self._fixed_tokens = ByContent(_count_fixed)
        self._reports: dict[str, Report] = {}  # each waits for its conversation's next request
        self._ceilings: dict[tuple[str, str], int] = {}  # by scope and model

    async def fit(self, caller: Caller, history: History) -> Fitted:
        """Raises RecentdError if the request cannot be read, stored or fitted."""
        self._secret = self._secret or await threads.read(self._store.secret)
        identity = identify(caller, self._secret)
        size = sum(map(len, history.messages)) + sum(map(len, history.fixed))
        parsed = await threads.compute(size // _CACHED_SPEED_UP, partial(self._parse, identity, history))
        budget = min(caller.budget, self._ceilings.get((identity.scope, history.model), caller.budget))
        name, result = await self._continue(identity, parsed, budget, named=bool(caller.conversation))
        context, messages = result.context, None
        if not result.is_history:
            messages = await threads.compute(size // _CACHED_SPEED_UP, partial(self._as_json, parsed, context.messages))
        conversation = name if result.stored else None
        return Fitted(messages=messages, conversation=conversation, sent=context.tokens, received=context.whole_tokens)

    def note_usage(self, fitted: Fitted, input_tokens: int) -> None:
        """The provider's count for the request, cached tokens included."""
        if fitted.conversation:
            _remember(self._reports, fitted.conversation, Report(input_tokens, fitted.sent))

    def note_too_long(self, caller: Caller, history: History, fitted: Fitted) -> None:
        """The provider refused the request as too long. This caller's next ones for that model are fitted smaller."""
        scope = identify(caller, self._secret).scope
        _remember(self._ceilings, (scope, history.model), max(MIN_BUDGET, int(fitted.sent * _SHRINK)))

    def _parse(self, identity: Identity, history: History) -> _Parsed:
        if len(history.messages) > limits.MAX_BATCH_MESSAGES:
            raise BadRequest(f"past the limit of {limits.MAX_BATCH_MESSAGES:,} messages")
        seen = list(map(self._seen, history.messages))
        first = next((at for at, each in enumerate(seen) if each.role != "system"), None)
        if first is None:
            raise BadRequest("the request has no messages beside its system prompt")
        system, messages, seen = history.messages[:first], history.messages[first:], seen[first:]
        fingerprints = [each.fingerprint for each in seen]
        newest = next((at for at in reversed(range(len(seen))) if seen[at].role == "user"), None)
        query = read(_decode(messages[newest])).text if identity.owner and newest is not None else None
        return _Parsed(
            system,
            messages,
            fingerprints,
            prefix_hashes(identity.seed, fingerprints),
            overhead=sum(map(self._fixed_tokens, (*history.fixed, *system))),
            has_reply=any(each.role == "assistant" for each in seen),
            query=query and query[-limits.MAX_QUERY_CHARS :],
        )

    async def _continue(
        self, identity: Identity, parsed: _Parsed, budget: int, *, named: bool
    ) -> tuple[str, FitResult]:
        optional = not (named or parsed.has_reply)
        # Named by its content, so that identical requests at the same moment make one conversation.
        own_name = identity.branch_name(parsed.hashes[-1])
        match = (
            None if optional else await threads.read(partial(self._store.longest_match, parsed.hashes, identity.name))
        )
        name = match.head.name if match else identity.name if named else own_name
        for _ in range(_BRANCH_TRIES):
            request = Fit(
                conversation=name,
                messages=parsed.messages,
                hashes=parsed.hashes,
                match=(match.head.version, match.length) if match else None,
                budget=budget,
                overhead=parsed.overhead,
                owner=identity.owner,
                report=self._reports.pop(name, None),
                optional=optional,
                query=parsed.query,
            )
            result = await self._ask(request, 0)
            if isinstance(result, FitResult):
                return name, result
            assert isinstance(result, Diverged)
            branch = own_name if name != own_name else identity.branch_name(secrets.token_bytes(8))
            if result.shared is not None:
                with suppress(Conflict, NotFound):  # someone got in between; the next `Fit` compares again
                    await self._ask(Fork(conversation=name, to=branch, seq=result.shared), 0)
            name, match = branch, None
        raise Conflict("other requests keep changing the conversation")

    def _as_json(self, parsed: _Parsed, context: Sequence[Raw]) -> list[Raw]:
        """A message that the context holds unchanged goes on as the client's own bytes, with its cache marks."""
        sent: defaultdict[bytes, list[Raw]] = defaultdict(list)
        for key, raw in zip(parsed.fingerprints, parsed.messages, strict=True):
            sent[key].append(raw)
        messages: list[Raw] = []
        for packed in reversed(context):
            if same := sent.get(self._stored_fingerprint(packed)):
                messages.append(same.pop())
            else:  # any marks in it are from the request that stored it, so only the newest message's still hold
                message = unpack(packed)
                messages.append(Raw(msgspec.json.encode(without_cache_marks(message) if messages else message)))
        return [*parsed.system, *reversed(messages)]


def _decode(data: bytes | Raw) -> Message:
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise BadRequest("a message is not a JSON object that can be stored") from None


def _see(data: bytes) -> _Seen:
    message = _decode(data)
    try:
        return _Seen(fingerprint(message), read(message).role)
    except RecursionError:
        raise BadRequest(f"a message is past the nesting limit of {limits.MAX_NESTING} levels") from None


def _count_fixed(data: bytes) -> int:
    """Text and messages count as they would in a conversation, and all else, such as a tool, as compact JSON."""
    try:
        value = msgspec.json.decode(data)
        if isinstance(value, dict) and ("role" in value or value.get("type") == "text"):
            return count_message(read(value if "role" in value else {"role": "system", "content": [value]}))
        return count(value if isinstance(value, str) else msgspec.json.encode(value).decode())
    except (msgspec.DecodeError, RecursionError):
        raise BadRequest("the system prompt or a tool is not JSON that can be read") from None


def _remember(memory: dict[K, V], key: K, value: V) -> None:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]
