"""The operations on one conversation."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from typing import Any, Literal, Self

from msgspec import Raw
from msgspec.msgpack import Decoder

from recentd.protocol import replies
from recentd.protocol.client import tools
from recentd.protocol.client.context import CachedContext, Context
from recentd.protocol.client.packing import fingerprints_of, flatten, pack_message, pack_messages
from recentd.protocol.client.requester import Requester
from recentd.protocol.errors import NotFound, Stale
from recentd.protocol.messages import Message
from recentd.protocol.policy import Policy

Times = Sequence[str | datetime]

_appended = Decoder(replies.Appended).decode
_compacted = Decoder(replies.Compacted).decode
_configured = Decoder(replies.Configured).decode
_context = Decoder(replies.ContextResult[Raw]).decode
_history = Decoder(replies.HistoryPage[Message]).decode
decode_hits = Decoder(replies.Hits).decode
_jobs = Decoder(replies.JobList).decode
_memos = Decoder(replies.MemoPage).decode
_redacted = Decoder(replies.Redacted).decode
decode_status = Decoder(replies.StatusResult).decode


class AsyncConversation:
    """A handle on one conversation. It is only a name: making one costs nothing and creates nothing."""

    def __init__(self, requester: Requester, name: str) -> None:
        self.name = name
        self._requester = requester

    async def turn(
        self,
        *messages: object,
        key: str | None = None,
        times: Times | None = None,
        pin: bool = False,
        input_tokens: int | None = None,
        last: int | None = None,
        wait: float | None = None,
        query: str | None = None,
    ) -> Context:
        """`append` and `context` in one round trip. On CannotFit the messages were stored, up to `details["seq"]`."""
        cached = self._requester.cache.get(self.name)
        result = await self._requester.request(
            "turn", conversation=self.name, messages=_raw(messages), key=key, times=_iso(times), pin=pin or None,
            input_tokens=input_tokens, last=last, wait=wait, query=query, cursor=cached.cursor,
        )  # fmt: skip
        return self._take_context(self.name, cached, result)

    async def append(
        self,
        *messages: object,
        key: str | None = None,
        times: Times | None = None,
        pin: bool = False,
        input_tokens: int | None = None,
        last: int | None = None,
    ) -> int:
        """Stores messages (dicts, SDK objects, or lists of them), all or none, and returns the `seq` of the last.

        `input_tokens` is the provider's count for the last context, from which the daemon corrects its own.
        With `last`, this raises Conflict unless that is still the last message; 0 means that there is none.
        """
        result = await self._requester.request(
            "append", conversation=self.name, messages=_raw(messages), key=key, times=_iso(times), pin=pin or None,
            input_tokens=input_tokens, last=last,
        )  # fmt: skip
        return _appended(result).seq

    async def context(self, *, wait: float | None = None, query: str | None = None, at: int | None = None) -> Context:
        """What to send to the model now. `query` adds the older messages that are most relevant to it.

        With `at`, the context that was served when that seq was the last message.
        """
        if at is not None:
            reply = _context(await self._ask("context", query=query, at=at))
            return Context(reply, CachedContext().after(reply))
        cached = self._requester.cache.get(self.name)
        result = await self._ask("context", wait=wait, query=query, cursor=cached.cursor)
        return self._take_context(self.name, cached, result)

    async def sync(
        self,
        messages: Iterable[object],
        *,
        input_tokens: int | None = None,
        wait: float | None = None,
        query: str | None = None,
    ) -> Context:
        """Makes `messages` the whole history, and returns its context. Only what has changed is sent."""
        listed = list(messages)
        return await self.sync_packed(
            fingerprints_of(listed), lambda at: pack_message(listed[at], at),
            input_tokens=input_tokens, wait=wait, query=query,
        )  # fmt: skip

    async def sync_packed(
        self, fingerprints: tuple[int, ...], pack: Callable[[int], bytes], **fields: object
    ) -> Context:
        """`sync` for adapters, which convert their messages: `pack(index)` is called only for those that are sent."""
        # Taken out, because a call that fails half-way leaves the daemon's copy unknown.
        cached = self._requester.cache.pop((self.name, "sync"))

        async def send(indexes: Iterable[int], skip: tuple[int, int] | None) -> Context:
            messages = list(map(Raw, map(pack, indexes)))
            result = await self._ask("sync", messages=messages, skip=skip, cursor=cached.cursor, **fields)
            return self._take_context((self.name, "sync"), cached, result, fingerprints)

        if skip := _unchanged(cached.synced, fingerprints):
            with suppress(Stale):
                return await send(chain(range(skip[0] - 1), range(skip[1], len(fingerprints))), skip)
        return await send(range(len(fingerprints)), None)

    async def configure(self, /, **policy: object) -> Policy:
        """Changes the given keys, and returns the whole policy. None returns a key to its default."""
        return _configured(await self._ask("configure", policy=policy)).policy

    async def compact(
        self,
        *,
        instructions: str | None = None,
        detailed: bool = False,
        summary: str | None = None,
        covered: int | None = None,
        redo: bool = False,
    ) -> Literal["merged", "moot", "nothing"]:
        """Summarises now, or takes your own `summary` of messages `1..covered`. Returns when that is done.

        With `redo`, the present memo is replaced by `summary` or written anew, and no more messages leave the window.
        """
        result = await self._ask(
            "compact", instructions=instructions, detailed=detailed, summary=summary, covered=covered, redo=redo or None
        )
        return _compacted(result).outcome

    async def system(self, *messages: object) -> None:
        """Replaces the leading system messages. The memo stays."""
        await self._ask("system", messages=_raw(messages))

    async def redact(self, text: str) -> int:
        """Replaces `text` everywhere in the conversation, for good. Returns how often its messages held it."""
        self._forget()
        return _redacted(await self._ask("redact", text=text)).count

    async def history(
        self, *, after: int = 0, limit: int | None = None, displaced: bool = False
    ) -> replies.HistoryPage[Message]:
        """One page of the stored messages, or of those that `sync` displaced."""
        return _history(await self._ask("history", after=after, limit=limit, displaced=displaced))

    def entries(self, *, after: int = 0, displaced: bool = False) -> "AsyncEntries":
        """Iterates over all of `history`, a page at a time."""
        return AsyncEntries(self, after, displaced)

    async def memos(self) -> list[replies.MemoEntry]:
        """Every stored memo, oldest first."""
        memos: list[replies.MemoEntry] = []
        while True:
            page = _memos(await self._ask("memos", after=memos[-1].covered if memos else None))
            memos += page.memos
            if not page.more:
                return memos

    async def search(self, query: str, *, limit: int | None = None, with_owner: bool = False) -> list[replies.Hit]:
        """The messages of the whole history that best match plain text; `with_owner` adds its owner's other ones."""
        if with_owner and (owner := (await self.configure()).owner):
            return decode_hits(await self._requester.request("search", owner=owner, query=query, limit=limit)).hits
        return decode_hits(await self._ask("search", query=query, limit=limit)).hits

    async def run_tool(self, name: str, arguments: str | Mapping[str, object]) -> str:
        """Answers a model's call of one of `history_tools`. Bad arguments give a text that tells the model so."""
        return await tools.run_tool(self, name, arguments)

    async def pin(self, seq: int) -> None:
        """Keeps a message in every context, verbatim."""
        await self._ask("pin", seq=seq)

    async def unpin(self, seq: int) -> None:
        await self._ask("unpin", seq=seq)

    async def rewind(self, seq: int, *, last: int | None = None) -> None:
        """Keeps messages `1..seq` and removes the rest; with `last`, only if that is still the last message."""
        await self._ask("rewind", seq=seq, last=last)

    async def fork(self, to: str, *, seq: int | None = None) -> "AsyncConversation":
        """Copies the conversation, up to `seq`, to a new name."""
        await self._ask("fork", to=to, seq=seq)
        return AsyncConversation(self._requester, to)

    async def jobs(self, *, limit: int | None = None) -> list[replies.JobRecord]:
        """The summary jobs, newest first."""
        return _jobs(await self._ask("jobs", limit=limit)).jobs

    async def status(self) -> replies.ConversationStatus:
        """The window's parts, the memo, the pins and what is pending."""
        status = decode_status(await self._ask("status")).conversation
        if status is None:
            raise NotFound(f"there is no conversation named {self.name!r}")
        return status

    async def close(self) -> None:
        """Stops its job and unloads it. Everything stays stored, and the next use loads it again."""
        self._forget()
        await self._ask("close")

    async def delete(self, *, seq: int | None = None) -> None:
        """Removes it for good; with `seq`, only if that is still its last message."""
        self._forget()
        await self._ask("delete", seq=seq)

    async def _ask(self, op: str, **fields: object) -> Raw:
        return await self._requester.request(op, conversation=self.name, **fields)

    def _take_context(
        self, key: str | tuple[str, str], base: CachedContext, result: Raw, synced: tuple[int, ...] = ()
    ) -> Context:
        reply = _context(result)
        cached = base.after(reply, synced)
        self._requester.cache.put(key, cached)
        return Context(reply, cached)

    def _forget(self) -> None:
        self._requester.cache.pop(self.name)
        self._requester.cache.pop((self.name, "sync"))


class AsyncEntries:
    """A class, because an async generator would need closing when a loop over it breaks."""

    def __init__(self, conversation: AsyncConversation, after: int, displaced: bool) -> None:
        self._conversation = conversation
        self._after = after
        self._displaced = displaced
        self._page: deque[replies.HistoryEntry[Message]] = deque()
        self._more = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> replies.HistoryEntry[Message]:
        if self._more and not self._page:
            page = await self._conversation.history(after=self._after, displaced=self._displaced)
            self._page, self._more = deque(page.entries), page.more
            self._after += len(page.entries)
        if not self._page:
            raise StopAsyncIteration
        return self._page.popleft()


def _raw(messages: Iterable[Any]) -> list[Raw]:
    return list(map(Raw, pack_messages(flatten(messages))))


def _iso(times: Times | None) -> list[str] | None:
    if times is None:
        return None
    return [time.astimezone(time.tzinfo).isoformat() if isinstance(time, datetime) else time for time in times]


def _unchanged(before: tuple[int, ...], now: tuple[int, ...]) -> tuple[int, int] | None:
    """The first and last seq of the longest run of messages that are as they were."""
    if before and now[: len(before)] == before:
        return 1, len(before)
    same = bytes(map(operator.eq, before, now))
    run = max(same.split(b"\0"), key=len)
    start = same.find(run)
    return (start + 1, start + len(run)) if run else None
