"""Takes a provider's request to the conversation that it continues, and turns that one's context back into JSON."""

import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Raw

from recentd.actors.compaction.rounds import unpack
from recentd.actors.fitting.caches import ByContent, Recent
from recentd.actors.fitting.ceilings import Ceilings
from recentd.actors.fitting.identity import Identity, branch_name, fingerprint, identify
from recentd.actors.fitting.parsing import Parsed, Parser, erased_json
from recentd.actors.runtime import threads
from recentd.protocol.errors import Conflict, NotFound
from recentd.protocol.gateway import Caller, Diverged, Fit, FitResult, Fitted, History, Report
from recentd.protocol.messages.editing import without_cache_marks
from recentd.protocol.requests import Fork
from recentd.storage.store import Store

_REMEMBERED = 10_000
_BRANCH_TRIES = 4
_CACHED_SPEED_UP = 16  # most of a request was seen before, and costs only its hash


class Fitter:
    def __init__(self, store: Store, ask: Callable[[Fit | Fork, int], Awaitable[object]]) -> None:
        self._store = store
        self._ask = ask
        self._secret = b""
        self._parser = Parser()
        self._stored_fingerprint = ByContent(lambda packed: fingerprint(unpack(packed)))
        self._reports: Recent[str, Report] = Recent(_REMEMBERED)  # each waits for its conversation's next request
        self._ceilings = Ceilings()

    async def fit(self, caller: Caller, history: History) -> Fitted:
        """Raises RecentdError if the request cannot be read, stored or fitted."""
        identity = await self._identify(caller)
        size = sum(map(len, history.messages)) + sum(map(len, history.fixed))
        parsed = await threads.compute(size // _CACHED_SPEED_UP, partial(self._parser.parse, identity, history))
        budget = self._ceilings.lowered(caller.budget, identity.scope, history, parsed.overhead)
        name, result = await self._continue(identity, parsed, budget, named=bool(caller.conversation))
        context, messages = result.context, None
        if not result.is_history:
            messages = await threads.compute(size // _CACHED_SPEED_UP, partial(self._as_json, parsed, context.messages))
        conversation = name if result.stored else None
        return Fitted(messages=messages, conversation=conversation, sent=context.tokens, received=context.whole_tokens)

    async def without_redacted(self, caller: Caller, history: History) -> list[Raw] | None:
        """For a request that goes on unfitted: all its messages, if a redacted text had to be taken out of any."""
        identity, store = await self._identify(caller), self._store
        size = sum(map(len, history.messages))
        hashes = await threads.compute(size, partial(self._parser.readable_hashes, identity, history))
        match = await threads.read(partial(store.longest_match, hashes, identity.name))
        stored = await threads.read(partial(store.load, match.head.name if match else identity.name))
        if not (stored and (redactions := stored.settings.redactions)):
            return None
        messages = await threads.compute(size, lambda: [erased_json(raw, redactions) for raw in history.messages])
        return None if messages == list(history.messages) else messages

    def note_usage(self, fitted: Fitted, input_tokens: int) -> None:
        """The provider's count for the request, cached tokens included."""
        if fitted.conversation:
            self._reports.put(fitted.conversation, Report(input_tokens, fitted.sent))

    def note_too_long(self, caller: Caller, history: History, fitted: Fitted) -> None:
        """The provider refused the request as too long."""
        self._ceilings.note(identify(caller, self._secret).scope, history, fitted.sent)

    async def _identify(self, caller: Caller) -> Identity:
        self._secret = self._secret or await threads.read(self._store.secret)
        return identify(caller, self._secret)

    async def _continue(self, identity: Identity, parsed: Parsed, budget: int, *, named: bool) -> tuple[str, FitResult]:
        optional = not (named or parsed.has_reply)
        look_up = partial(self._store.longest_match, parsed.hashes, identity.name)
        match = None if optional else await threads.read(look_up, quick=not self._store.shared)
        # New names come from the content, so that identical requests at the same moment make one conversation.
        content = parsed.hashes[-1]
        name = match.head.name if match else identity.name if named else branch_name(identity.name, content)
        for _ in range(_BRANCH_TRIES):
            request = Fit(
                conversation=name,
                messages=parsed.messages,
                hashes=parsed.hashes,
                match=(match.head.version, match.length) if match else None,
                budget=budget,
                overhead=parsed.overhead,
                owner=identity.owner,
                report=self._reports.pop(name),
                optional=optional,
                query=parsed.query,
            )
            result = await self._ask(request, 0)
            if isinstance(result, FitResult):
                return name, result
            assert isinstance(result, Diverged)
            if (branch := branch_name(name, content)) == name:
                branch = branch_name(name, secrets.token_bytes(8))
            if result.shared is not None:
                with suppress(Conflict, NotFound):  # someone got in between; the next `Fit` compares again
                    await self._ask(Fork(conversation=name, to=branch, seq=result.shared), 0)
            name, match = branch, None
        raise Conflict("other requests keep changing the conversation")

    def _as_json(self, parsed: Parsed, context: Sequence[Raw]) -> list[Raw]:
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
